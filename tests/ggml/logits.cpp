// Writes the logits after each token of one sequence, which shares llama.cpp's batches and cache with others.

#include <ggml-backend-impl.h>
#include <llama.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

struct Arguments {
  std::string model, output;
  std::vector<llama_token> tokens;
  int length = 200, threads = 2, ubatch = 512, others = 0, chunk = 0, context = 0, layers = -1;
  ggml_type cache = GGML_TYPE_F16;
  bool unified = false, no_flash = false, shares_prefix = false, pretends_gpu = false, verbose = false;
};

/// The CPU under another name and type.
void add_pretend_gpu() {
  static ggml_backend_device gpu = *ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  gpu.iface.get_name = [](ggml_backend_dev_t) { return "PretendGPU"; };
  gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  ggml_backend_device_register(&gpu);
}

llama_context* open_model(const Arguments& given) {
  llama_model_params loading = llama_model_default_params();
  loading.n_gpu_layers = given.layers;
  llama_model* model = llama_model_load_from_file(given.model.c_str(), loading);
  if (model == nullptr) throw std::runtime_error("cannot load the model");
  llama_context_params settings = llama_context_default_params();
  settings.n_seq_max = given.others + 1;
  settings.n_batch = settings.n_seq_max * (given.length + 256);
  settings.n_ctx = given.context > 0 ? given.context : settings.n_batch;
  settings.n_ubatch = given.ubatch;
  settings.n_threads = settings.n_threads_batch = given.threads;
  settings.kv_unified = given.unified;
  settings.swa_full = false;
  settings.type_k = settings.type_v = given.cache;
  if (given.no_flash) settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context* context = llama_init_from_model(model, settings);
  if (context == nullptr) throw std::runtime_error("cannot make a context");
  return context;
}

void write_logits(Arguments given) {
  if (!given.tokens.empty()) given.length = static_cast<int>(given.tokens.size());
  llama_context* context = open_model(given);
  llama_memory_t memory = llama_get_memory(context);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  while (std::ssize(given.tokens) < given.length) given.tokens.push_back(below(std::min(vocabulary, 40000)));

  std::ofstream file(given.output, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  llama_batch_ext* batch = llama_batch_ext_init(context);
  const int own = given.others / 2;
  std::vector<int> lengths(given.others + 1);
  while (lengths[own] < given.length) {
    llama_batch_ext_clear(batch);
    std::vector<int> wanted;
    for (int sequence = 0; sequence <= given.others; ++sequence) {
      int& length = lengths[sequence];
      // The others come and go, which leaves free cells before ours.
      if (sequence != own && below(4) == 0) {
        llama_memory_seq_rm(memory, sequence, 0, -1);
        length = given.shares_prefix ? lengths[own] - std::ssize(wanted) : 0;
        if (length > 0) llama_memory_seq_cp(memory, own, sequence, 0, -1);
      }
      const int count = given.chunk == 0 ? given.length : below(2) == 0 ? 1 : 1 + below(given.chunk);
      for (const int end = std::min(length + count, given.length); length < end; ++length) {
        const int index = llama_batch_ext_add_token(
            batch, sequence, sequence == own ? given.tokens[length] : below(vocabulary));
        const std::array<llama_pos, 4> position{length, length, length, 0};
        llama_batch_ext_set_pos(batch, index, position.data());
        llama_batch_ext_set_output_logits(batch, index, sequence == own);
        if (sequence == own) wanted.push_back(index);
      }
    }
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) != 0)
      throw std::runtime_error("cannot decode");
    for (const int index : wanted) {
      file.write(reinterpret_cast<const char*>(llama_get_logits_ith(context, index)),
                 vocabulary * std::streamsize{sizeof(float)});
    }
  }
  file.close();
}

}  // namespace

int main(int count, char** words) try {
  static Arguments given;
  CLI::App app;
  app.add_option("model", given.model)->required();
  app.add_option("output", given.output)->required();
  app.add_option("--tokens", given.tokens, "Random without this")->delimiter(',');
  app.add_option("--length", given.length);
  app.add_option("--threads", given.threads);
  app.add_option("--ubatch", given.ubatch);
  app.add_option("--context", given.context);
  app.add_option("--layers", given.layers, "As -ngl");
  app.add_option("--others", given.others);
  app.add_option("--chunk", given.chunk, "The most tokens of a sequence in one batch");
  app.add_option("--cache", given.cache, "The number of ggml's type");
  app.add_flag("--unified", given.unified);
  app.add_flag("--shares-prefix", given.shares_prefix, "The others start as copies of our sequence");
  app.add_flag("--no-flash", given.no_flash);
  app.add_flag("--pretend-gpu", given.pretends_gpu);
  app.add_flag("--verbose", given.verbose);
  CLI11_PARSE(app, count, words);

  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (given.verbose || level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR)
          std::fputs(text, stderr);
      },
      nullptr);
  if (given.pretends_gpu) {
    ggml_backend_load(LLAMA_BIN "/libggml-cpu.so");
    add_pretend_gpu();
  }
  ggml_backend_load_all_from_path(LLAMA_BIN);
  write_logits(given);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
