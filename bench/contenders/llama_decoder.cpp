// Times a prompt and the steps after it in llama.cpp, which GGML_BACKEND_PATH puts on Oarlock.

#include <llama.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Tokens = std::vector<llama_token>;

struct Arguments {
  std::string model, logits_file;
  Tokens prompt;
  int generate = 1, sequences = 1, threads = 1;
  bool no_flash = false, no_repack = false, f32_cache = false, all_logits = false;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Decoder {
 public:
  explicit Decoder(const Arguments& given) {
    llama_model_params loading = llama_model_default_params();
    if (given.no_repack) loading.use_extra_bufts = false;
    llama_model* model = llama_model_load_from_file(given.model.c_str(), loading);
    if (model == nullptr) throw std::runtime_error("llama.cpp cannot load " + given.model);
    vocabulary_ = llama_vocab_n_tokens(llama_model_get_vocab(model));

    llama_context_params settings = llama_context_default_params();
    settings.n_seq_max = given.sequences;
    settings.n_ctx = settings.n_batch = given.sequences * (given.prompt.size() + given.generate);
    settings.n_threads = settings.n_threads_batch = given.threads;
    if (given.no_flash) settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (given.f32_cache) settings.type_k = settings.type_v = GGML_TYPE_F32;
    context_ = llama_init_from_model(model, settings);
    if (context_ == nullptr) throw std::runtime_error("llama.cpp cannot make a context");
  }

  /// Adds tokens to each sequence in one batch. Gives the logits after each one's last token, or after all.
  std::span<const float> read(const std::vector<Tokens>& sequences, bool all_logits = false) {
    Tokens tokens;
    std::vector<llama_seq_id> ids(sequences.size());
    std::vector<llama_seq_id*> owners;
    std::vector<std::int8_t> wanted;
    for (std::size_t index = 0; index < sequences.size(); ++index) {
      ids[index] = static_cast<llama_seq_id>(index);
      tokens.insert(tokens.end(), sequences[index].begin(), sequences[index].end());
      owners.resize(tokens.size(), &ids[index]);
      wanted.resize(tokens.size(), all_logits ? 1 : 0);
      wanted.back() = 1;
    }
    std::vector<std::int32_t> owner_counts(tokens.size(), 1);
    llama_batch batch{};
    batch.n_tokens = static_cast<int>(tokens.size());
    batch.token = tokens.data();
    batch.n_seq_id = owner_counts.data();
    batch.seq_id = owners.data();
    batch.logits = wanted.data();
    if (llama_decode(context_, batch) != 0) throw std::runtime_error("llama_decode failed");
    return {llama_get_logits(context_), (all_logits ? tokens.size() : sequences.size()) * vocabulary_};
  }

  std::vector<Tokens> likeliest(std::span<const float> logits) const {
    std::vector<Tokens> next;
    for (; !logits.empty(); logits = logits.subspan(vocabulary_)) {
      const auto best = std::ranges::max_element(logits.first(vocabulary_));
      next.push_back({static_cast<llama_token>(best - logits.begin())});
    }
    return next;
  }

  void clear() { llama_memory_clear(llama_get_memory(context_), false); }

 private:
  llama_context* context_;
  std::size_t vocabulary_;
};

void run(const Arguments& given) {
  Decoder decoder(given);
  const auto warm_up_length = std::min<std::ptrdiff_t>(std::ssize(given.prompt), 64);
  decoder.read({Tokens(given.prompt.begin(), given.prompt.begin() + warm_up_length)});
  decoder.clear();

  // Sequences that were alike would share their experts.
  std::vector<Tokens> prompts(given.sequences, given.prompt);
  for (int index = 0; index < given.sequences; ++index) {
    for (llama_token& token : prompts[index]) token += index;
  }
  auto start = Clock::now();
  const std::span logits = decoder.read(prompts, given.all_logits);
  std::vector<Tokens> next = decoder.likeliest(logits);
  const double prompt_speed =
      given.sequences * static_cast<double>(given.prompt.size()) / seconds_since(start);
  if (!given.logits_file.empty()) {
    std::ofstream file(given.logits_file, std::ios::binary);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.write(reinterpret_cast<const char*>(logits.data()), std::ssize(std::as_bytes(logits)));
    file.close();
  }

  start = Clock::now();
  for (int done = 1; done < given.generate; ++done) next = decoder.likeliest(decoder.read(next));
  std::printf("{\"prompt_speed\": %g, \"decode_speed\": %g}\n", prompt_speed,
              given.sequences * (given.generate - 1) / seconds_since(start));
}

}  // namespace

int main(int count, char** words) try {
  Arguments given;
  CLI::App app;
  app.add_option("model", given.model)->required();
  app.add_option("--tokens", given.prompt)->delimiter(',')->required();
  CLI::Option* generate = app.add_option("--generate", given.generate);
  app.add_option("--sequences", given.sequences);
  app.add_option("--threads", given.threads);
  app.add_option("--logits", given.logits_file,
                 "Writes the logits after the prompt to this file, as raw f32");
  app.add_flag("--all-logits", given.all_logits, "Writes those after each of its tokens")->excludes(generate);
  app.add_flag("--no-flash", given.no_flash);
  app.add_flag("--no-repack", given.no_repack);
  app.add_flag("--f32-cache", given.f32_cache);
  CLI11_PARSE(app, count, words);

  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  ggml_backend_load_all_from_path(LLAMA_BIN);
  llama_backend_init();
  run(given);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
