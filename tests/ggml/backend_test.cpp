// What llama.cpp's own tests leave out: the life of a packed weight, threads, and failures. ggml's CPU back
// end is the reference.

#include <ggml-cpp.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <thread>
#include <vector>

namespace {

using Bytes = std::vector<char>;
using Floats = std::vector<float>;

Floats noise(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

Bytes random_bytes_for(const ggml_tensor* tensor, unsigned seed) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_quantize_chunk(tensor->type, noise(ggml_nelements(tensor), seed).data(), bytes.data(), 0,
                      ggml_nrows(tensor), tensor->ne[0], nullptr);
  return bytes;
}

void set(ggml_tensor* tensor, const Bytes& bytes) {
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

template <class Elements = Bytes>
Elements get(const ggml_tensor* tensor) {
  Elements elements(ggml_nbytes(tensor) / sizeof(typename Elements::value_type));
  ggml_backend_tensor_get(tensor, elements.data(), 0, ggml_nbytes(tensor));
  return elements;
}

double relative_error(const Floats& actual, const Floats& expected) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

/// The first field is the address space, and the second what is resident.
std::int64_t memory_in_use(int field) {
  std::ifstream file("/proc/self/statm");
  std::int64_t pages = 0;
  for (int read = 0; read <= field; ++read) file >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

ggml_context_ptr new_context() { return ggml_context_ptr(ggml_init({1 << 20, nullptr, true})); }

class Device {
 public:
  explicit Device(const char* name) {
    [[maybe_unused]] static const bool is_loaded = (ggml_backend_load_all_from_path(LLAMA_BIN), true);
    backend_.reset(ggml_backend_init_by_name(name, nullptr));
    if (backend_ == nullptr) throw std::runtime_error(std::string("there is no device ") + name);
  }

  /// An RPC worker's buffers are not marked as weights.
  ggml_tensor* weight(ggml_type type, std::int64_t inputs, std::int64_t outputs, bool is_marked = true) {
    ggml_tensor* tensor = ggml_new_tensor_2d(context_.get(), type, inputs, outputs);
    allocate();
    if (is_marked) ggml_backend_buffer_set_usage(tensor->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return tensor;
  }

  ggml_tensor* input(std::int64_t inputs, std::int64_t rows) {
    ggml_tensor* x = weight(GGML_TYPE_F32, inputs, rows, false);
    set(x, random_bytes_for(x, 7));
    return x;
  }

  ggml_status status_of(ggml_tensor* result) {
    ggml_cgraph* graph = ggml_new_graph_custom(context_.get(), 64, false);
    ggml_build_forward_expand(graph, result);
    allocate();
    return ggml_backend_graph_compute(backend_.get(), graph);
  }

  Floats compute(ggml_tensor* result) {
    EXPECT_EQ(status_of(result), GGML_STATUS_SUCCESS);
    return get<Floats>(result);
  }

  Floats times(ggml_tensor* matrix, std::int64_t rows = 3) {
    return compute(ggml_mul_mat(*this, matrix, input(matrix->ne[0], rows)));
  }

  template <class Function, class... Arguments>
  void call(const char* name, Arguments... arguments) {
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend_.get()));
    reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(registry, name))(backend_.get(),
                                                                                  arguments...);
  }
  void set_threads(int threads) { call<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads", threads); }

  ggml_backend_t backend() const { return backend_.get(); }
  operator ggml_context*() const { return context_.get(); }

 private:
  void allocate() { buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(context_.get(), backend_.get())); }

  ggml_backend_ptr backend_;
  ggml_context_ptr context_ = new_context();
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

class Weight : public testing::TestWithParam<std::tuple<ggml_type, bool>> {
 protected:
  /// Does the same with one weight on each device, and compares the results of each `use`.
  void expect_alike(const std::vector<std::function<Floats(Device&, ggml_tensor*)>>& uses) {
    const auto [type, is_marked] = GetParam();
    Device ours("Oarlock"), theirs("CPU");
    ggml_tensor *mine = ours.weight(type, 512, 200, is_marked), *reference = theirs.weight(type, 512, 200);
    for (ggml_tensor* weight : {mine, reference}) set(weight, random_bytes_for(weight, 1));
    for (std::size_t step = 0; step < uses.size(); ++step) {
      EXPECT_LT(relative_error(uses[step](ours, mine), uses[step](theirs, reference)), 0.02) << step;
      EXPECT_TRUE(get(mine) == get(reference)) << step;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Weight,
                         testing::Combine(testing::Values(GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_Q4_0,
                                                          GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, GGML_TYPE_TQ2_0),
                                          testing::Bool()));

Floats whole(Device& on, ggml_tensor* weight) { return on.times(weight); }

Floats some_rows(Device& on, ggml_tensor* weight) {
  return on.times(ggml_view_2d(on, weight, 512, 50, weight->nb[1], 33 * weight->nb[1]));
}

Floats some_columns(Device& on, ggml_tensor* weight) {
  return on.times(ggml_view_2d(on, weight, 256, 200, weight->nb[1], weight->nb[1] / 2));
}

Floats reshaped(Device& on, ggml_tensor* weight) { return on.times(ggml_reshape_2d(on, weight, 256, 400)); }

Floats looked_up(Device& on, ggml_tensor* weight) {
  ggml_tensor* ids = on.weight(GGML_TYPE_I32, 2, 1, false);
  ggml_backend_tensor_set(ids, std::array{199, 17}.data(), 0, 8);
  return on.compute(ggml_get_rows(on, weight, ids));
}

/// ggml runs this one, on the weight's own bytes.
Floats outer_product(Device& on, ggml_tensor* weight) {
  return on.compute(ggml_out_prod(on, weight, on.input(5, 200)));
}

TEST_P(Weight, ServesViewsLookupsAndOperationsThatWeLack) {
  expect_alike({whole, looked_up, some_rows, some_columns, reshaped, outer_product, whole});
  expect_alike({some_rows, whole, looked_up, some_rows});
  expect_alike({outer_product, whole, looked_up});
}

TEST_P(Weight, FollowsEachWayOfWritingToIt) {
  const auto set_whole = [](Device& on, ggml_tensor* weight) {
    set(weight, random_bytes_for(weight, 2));
    return on.times(weight);
  };
  const auto set_part = [](Device& on, ggml_tensor* weight) {
    ggml_backend_tensor_set(weight, random_bytes_for(weight, 3).data(), 20 * weight->nb[1],
                            90 * weight->nb[1]);
    return on.times(weight);
  };
  const auto zero_part = [](Device& on, ggml_tensor* weight) {
    ggml_backend_tensor_memset(weight, 0, 0, 70 * weight->nb[1]);
    return on.times(weight);
  };
  const auto by_a_graph = [](Device& on, ggml_tensor* weight) {
    ggml_tensor* zeros = ggml_scale(on, on.input(512, 60), 0);
    EXPECT_EQ(on.status_of(
                  ggml_cpy(on, zeros, ggml_view_2d(on, weight, 512, 60, weight->nb[1], 100 * weight->nb[1]))),
              GGML_STATUS_SUCCESS);
    return on.times(weight);
  };
  expect_alike({whole, set_whole, set_part, set_whole});
  expect_alike({whole, zero_part});
  expect_alike({some_rows, set_whole, some_rows});
  expect_alike({whole, by_a_graph, some_rows});
}

TEST(Backend, HoldsAWeightOnce) {
  for (const bool is_marked : {true, false}) {
    Device ours("Oarlock");
    ggml_tensor* weight = ours.weight(GGML_TYPE_Q8_0, 4096, 16384, is_marked);
    const Bytes bytes(ggml_nbytes(weight), 1);
    const std::int64_t before = memory_in_use(1);
    set(weight, bytes);
    ours.times(weight);
    looked_up(ours, weight);
    EXPECT_TRUE(get(weight) == bytes);
    EXPECT_LT(memory_in_use(1) - before, 1.2 * std::ssize(bytes)) << is_marked;
  }
}

TEST(Backend, ContextsOnSeveralThreadsShareAWeight) {
  Device owner("Oarlock");
  for (int round = 0; round < 20; ++round) {
    ggml_tensor* weight = owner.weight(GGML_TYPE_Q4_0, 512, 200, round % 2 == 0);
    set(weight, random_bytes_for(weight, 1));
    const std::array uses{whole, some_rows, outer_product, looked_up};
    std::array<Floats, uses.size()> results;
    {
      std::vector<std::jthread> threads;
      for (std::size_t i = 0; i < uses.size(); ++i) {
        threads.emplace_back([&, i] {
          Device own("Oarlock");
          own.set_threads(1);
          results[i] = uses[i](own, weight);
        });
      }
    }
    Device later("Oarlock");
    for (std::size_t i = 0; i < uses.size(); ++i) EXPECT_TRUE(results[i] == uses[i](later, weight)) << i;
  }
}

TEST(Backend, UsesGgmlsThreadsAndNoOthers) {
  const auto count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         std::filesystem::directory_iterator());
  };
  // OpenMP keeps a pool for each thread that leads.
  std::jthread([&] {
    const auto before = count();
    Device ours("Oarlock");
    ggml_tensor* weight = ours.weight(GGML_TYPE_Q4_0, 1024, 1024);
    set(weight, random_bytes_for(weight, 1));
    Floats first;
    for (const int threads : {1, 2, 5}) {
      ours.set_threads(threads);
      const Floats sines = ours.compute(ggml_sin(ours, ggml_mul_mat(ours, weight, ours.input(1024, 64))));
      if (first.empty()) first = sines;
      EXPECT_TRUE(sines == first);
      Device("Oarlock").times(weight, 64);  // One that is not told follows the last.
      EXPECT_LE(count() - before, threads - 1);
    }
  }).join();
}

TEST(Backend, ASoftmaxMayLieOnItsMask) {
  const auto result_on = [](const char* name, bool overwrites) {
    Device on(name);
    ggml_tensor *x = on.input(40, 5), *mask = on.input(40, 5);
    ggml_tensor* result = ggml_soft_max_ext(on, x, mask, 3, 0);
    if (overwrites) ggml_backend_tensor_alloc(mask->buffer, result, mask->data);
    return on.compute(result);
  };
  EXPECT_LT(relative_error(result_on("Oarlock", true), result_on("CPU", false)), 1e-6);
}

TEST(Backend, StopsWhenTheAbortCallbackSaysSo) {
  Device ours("Oarlock");
  ggml_tensor* first = ggml_scale(ours, ours.input(8, 1), 2);
  ggml_tensor* last = ggml_scale(ours, ggml_scale(ours, first, 2), 2);
  const Floats expected = ours.compute(last);
  ggml_backend_tensor_memset(last, 0, 0, ggml_nbytes(last));
  int calls = 0;
  const auto at_the_second_call = [](void* count) { return ++*static_cast<int*>(count) == 2; };
  ours.call<ggml_backend_set_abort_callback_t>("ggml_backend_set_abort_callback", +at_the_second_call,
                                               &calls);
  EXPECT_EQ(ours.status_of(last), GGML_STATUS_ABORTED);
  EXPECT_EQ(get<Floats>(last), Floats(8));
  EXPECT_EQ(ours.compute(last), expected);
}

TEST(Backend, ARowThatDoesNotExistFailsTheGraph) {
  Device ours("Oarlock");
  for (const bool is_marked : {true, false}) {
    ggml_tensor *table = ours.weight(GGML_TYPE_Q8_0, 64, 32, is_marked),
                *ids = ours.weight(GGML_TYPE_I32, 1, 1);
    set(table, random_bytes_for(table, 1));
    ggml_backend_tensor_set(ids, std::array{32}.data(), 0, 4);
    EXPECT_EQ(ours.status_of(ggml_get_rows(ours, table, ids)), GGML_STATUS_FAILED);
    EXPECT_EQ(
        ours.status_of(ggml_mul_mat_id(ours, ggml_reshape_3d(ours, table, 64, 8, 4), ours.input(64, 1), ids)),
        GGML_STATUS_FAILED);
  }
}

TEST(Backend, AFusedBlockOfExpertsHasTheBitsOfItsNodes) {
  constexpr int experts = 6, choices = 3, tokens = 7, width = 256;
  const auto block = [](const char* name, bool shows_products) {
    Device device(name);
    const auto stack = [&](unsigned seed) {
      ggml_tensor* weights = device.weight(GGML_TYPE_Q4_K, width, experts * width);
      set(weights, random_bytes_for(weights, seed));
      return ggml_reshape_3d(device, weights, width, width, experts);
    };
    ggml_tensor* ids = device.weight(GGML_TYPE_I32, choices, tokens, false);
    std::vector<std::int32_t> chosen(choices * tokens);
    for (std::size_t i = 0; i < chosen.size(); ++i)
      chosen[i] = static_cast<std::int32_t>((i + i / 6) % experts);
    ggml_backend_tensor_set(ids, chosen.data(), 0, ggml_nbytes(ids));
    ggml_tensor* x = ggml_reshape_3d(device, device.input(width, tokens), width, 1, tokens);
    ggml_tensor* scores = ggml_reshape_3d(device, device.input(choices, tokens), 1, choices, tokens);
    ggml_tensor *gate = ggml_mul_mat_id(device, stack(1), x, ids),
                *up = ggml_mul_mat_id(device, stack(2), x, ids);
    if (shows_products) ggml_set_output(gate);
    ggml_tensor* terms =
        ggml_mul(device, ggml_mul_mat_id(device, stack(3), ggml_swiglu_split(device, gate, up), ids), scores);
    const auto term = [&](int choice) {
      return ggml_view_2d(device, terms, width, tokens, terms->nb[2], choice * terms->nb[1]);
    };
    return device.compute(ggml_add(device, ggml_add(device, term(0), term(1)), term(2)));
  };
  const Floats fused = block("Oarlock", false);
  EXPECT_TRUE(fused == block("Oarlock", true));
  EXPECT_LT(relative_error(fused, block("CPU", false)), 0.02);
}

TEST(Backend, RunningOutOfMemoryIsAnErrorThatPasses) {
  Device ours("Oarlock");
  ours.set_threads(1);
  EXPECT_EQ(ggml_backend_alloc_buffer(ours.backend(), std::size_t{1} << 60), nullptr);

  ggml_tensor* weight = ours.weight(GGML_TYPE_Q4_0, 512, 200, false);
  set(weight, random_bytes_for(weight, 1));
  ggml_tensor* product = ggml_mul_mat(ours, weight, ours.input(512, 3));
  rlimit unlimited{};
  getrlimit(RLIMIT_AS, &unlimited);
  const rlimit tight{static_cast<rlim_t>(memory_in_use(0) + (4 << 20)), unlimited.rlim_max};
  setrlimit(RLIMIT_AS, &tight);
  const ggml_status status = ours.status_of(product);
  setrlimit(RLIMIT_AS, &unlimited);
  EXPECT_EQ(status, GGML_STATUS_ALLOC_FAILED);
  EXPECT_TRUE(get(weight) == random_bytes_for(weight, 1));
  EXPECT_TRUE(ours.compute(product) == ours.times(weight));
}

}  // namespace
