// Greedy generation with a Llama-family model, on Oarlock's public API alone. Its logits have the same bits
// for any chunking of the prompt, any number of threads and any CPU.

#include <CLI/CLI.hpp>
#include <charconv>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <set>

#include "llama.hpp"

/// XXH64, which is apart so that it alone is built optimised.
std::uint64_t hash_of(const void* data, std::size_t bytes, std::uint64_t seed);

namespace {

struct Arguments {
  std::string model;
  std::vector<Index> prompt;
  Index generate = 48;
  Index chunk = 256;
  int threads = 0;
  std::string arithmetic = "full";
  std::string cache = "f32";
  std::string logits_file;
  bool json = false;
};

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// CLI11 alone would read 010 as 8, and take 0x10.
std::string respell_in_decimal(std::string& word) {
  Index number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size()) return "'" + word + "' is not a whole number";
  word = std::to_string(number);
  return {};
}

/// Raw logits bear no mark, so none of the files in the model's folder is known to be an earlier run's.
void refuse_to_replace(const oarlock::Model& model, const std::string& output) {
  namespace fs = std::filesystem;
  std::error_code missing;
  if (!fs::is_regular_file(output, missing) || fs::is_empty(output)) return;
  std::set<fs::path> folders;
  for (const fs::path file : model.files())
    folders.insert({file.parent_path(), canonical(file).parent_path()});
  for (const fs::path& folder : folders) {
    for (const fs::path& file : fs::directory_iterator(folder)) {
      if (equivalent(file, output, missing))
        throw std::runtime_error(output + " belongs to the model's folder; write the logits to another file");
    }
  }
}

Llama open_model(const Arguments& given) {
  const oarlock::Model file = oarlock::load(given.model, {.import_quantized = true});
  refuse_to_replace(file, given.logits_file);
  const oarlock::Arithmetic arithmetic = oarlock::arithmetic_named(given.arithmetic);
  return {Checkpoint(file, arithmetic), arithmetic, oarlock::storage_named(given.cache),
          std::ssize(given.prompt) + given.generate - 1};
}

nlohmann::ordered_json run(const Arguments& given) {
  if (given.threads > 0) oarlock::set_num_threads(given.threads);
  const std::span prompt(given.prompt);
  Llama model = open_model(given);
  const auto read_chunk = [&](Index first) {
    model.read(prompt.subspan(first, std::min(given.chunk, std::ssize(prompt) - first)));
  };
  read_chunk(0);  // To warm up.
  model.logits();
  model.forget();

  std::vector<Index> tokens;
  std::ofstream logits_file;
  if (!given.logits_file.empty()) logits_file.open(given.logits_file, std::ios::binary);
  const auto check_logits_file = [&] {
    if (!logits_file) throw std::runtime_error("cannot write to " + given.logits_file);
  };
  std::uint64_t digest = 0;
  const auto pick = [&] {
    const oarlock::Tensor& logits = model.logits();
    argmax(logits, oarlock::view(&tokens.emplace_back(), {}));
    digest = hash_of(logits.data(), logits.size() * sizeof(float), digest);
    if (logits_file.is_open())
      logits_file.write(static_cast<const char*>(logits.data()), logits.size() * Index{sizeof(float)});
    check_logits_file();
  };
  const double prompt_seconds = seconds_for([&] {
    for (Index first = 0; first < std::ssize(prompt); first += given.chunk) read_chunk(first);
    pick();
  });
  const double decode_seconds = seconds_for([&] {
    while (std::ssize(tokens) < given.generate) {
      model.read(std::span(tokens).last(1));
      pick();
    }
  });
  if (logits_file.is_open()) logits_file.close();
  check_logits_file();
  return {{"tokens", tokens},
          {"prompt_speed", prompt.size() / prompt_seconds},
          {"decode_speed", given.generate > 1 ? (given.generate - 1) / decode_seconds : 0},
          {"logits_digest",
           (std::ostringstream() << std::hex << std::setfill('0') << std::setw(16) << digest).str()}};
}

}  // namespace

int main(int count, char** words) try {
  Arguments given;
  CLI::App app("Generates tokens with a Llama, SmolLM2 or Qwen2 model");
  const CLI::Range positive(1, 1 << 30);
  const CLI::Validator decimal(respell_in_decimal, "");
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", given.model, "A GGUF file, a safetensors folder or a packed file")->required();
  app.add_option("--tokens", given.prompt, "The prompt, as in 1,2,3")
      ->delimiter(',')
      ->transform(decimal)
      ->allow_extra_args(false)
      ->required();
  app.add_option("--generate", given.generate, "The tokens to add")->transform(decimal)->check(positive);
  app.add_option("--chunk", given.chunk, "The prompt tokens in one pass")
      ->transform(decimal)
      ->check(positive);
  app.add_option("--threads", given.threads, "0 for one on each core")
      ->transform(decimal)
      ->check(CLI::Range(0, 1024));
  app.add_option("--arithmetic", given.arithmetic, "full, int16, int8 or bf16");
  app.add_option("--cache", given.cache, "f32, f16, bf16 or int8");
  app.add_option("--logits", given.logits_file, "Writes each new token's logits to this file, as raw f32");
  app.add_flag("--json", given.json, "Prints one JSON object");
  CLI11_PARSE(app, count, words);

  const nlohmann::ordered_json report = run(given);
  if (given.json) std::cout << report << '\n';
  for (const auto& item : report.items()) {
    if (!given.json) std::cout << item.key() << ": " << item.value() << '\n';
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "decoder: " << error.what() << '\n';
  return 1;
}
