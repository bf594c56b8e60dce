// examples/decoder's job, done by llama.cpp:
//
//   bench_llama MODEL TOKENS GENERATE THREADS FLASH_ATTENTION REPACK [LOGITS_FILE]
//
// With a file, it only reads the prompt, and writes the logits after each of its tokens.

#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void read(llama_context* context, std::vector<llama_token> tokens, bool keeps_all_logits = false) {
  std::vector<std::int8_t> wanted(tokens.size(), keeps_all_logits ? 1 : 0);
  wanted.back() = 1;
  llama_batch batch{};
  batch.n_tokens = static_cast<int>(tokens.size());
  batch.token = tokens.data();
  batch.logits = wanted.data();
  if (llama_decode(context, batch) != 0) throw std::runtime_error("llama_decode failed");
}

}  // namespace

int main(int count, char** words) {
  if (count < 7) return 2;
  std::vector<llama_token> prompt;
  std::istringstream list(words[2]);
  for (std::string token; std::getline(list, token, ',');) prompt.push_back(std::stoi(token));
  const int generate = std::stoi(words[3]);

  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
  llama_model_params loading = llama_model_default_params();
  loading.use_extra_bufts = std::stoi(words[6]) != 0;
  llama_model* model = llama_model_load_from_file(words[1], loading);
  if (model == nullptr) return 1;
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = static_cast<unsigned>(prompt.size() + generate);
  settings.n_threads = settings.n_threads_batch = std::stoi(words[4]);
  settings.flash_attn_type = static_cast<llama_flash_attn_type>(std::stoi(words[5]));
  llama_context* context = llama_init_from_model(model, settings);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  if (count > 7) {
    read(context, prompt, true);
    std::ofstream(words[7], std::ios::binary)
        .write(reinterpret_cast<const char*>(llama_get_logits(context)), std::ssize(prompt) * vocabulary * 4);
    return 0;
  }

  const auto pick = [&] {
    const float* logits = llama_get_logits_ith(context, -1);
    return static_cast<llama_token>(std::max_element(logits, logits + vocabulary) - logits);
  };
  read(context, {prompt.begin(), prompt.begin() + std::min<long>(std::ssize(prompt), 256)});  // To warm up.
  pick();
  llama_memory_clear(llama_get_memory(context), false);
  auto start = Clock::now();
  read(context, prompt);
  llama_token token = pick();
  const double prompt_speed = static_cast<double>(prompt.size()) / seconds_since(start);
  start = Clock::now();
  for (int done = 1; done < generate; ++done, token = pick()) read(context, {token});
  std::printf("{\"prompt_speed\": %g, \"decode_speed\": %g}\n", prompt_speed,
              (generate - 1) / seconds_since(start));
}
