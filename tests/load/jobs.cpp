#include "load/jobs.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>

#include "core/arithmetic.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Jobs = std::vector<Job>;
using enum DType;

/// A tensor that a `std::function` can capture.
class Input : public ConstView {
 public:
  explicit Input(Tensor&& tensor)
      : ConstView(tensor.view()), owner_(std::make_shared<Tensor>(std::move(tensor))) {}
  Input(DType dtype, const Dims& shape, unsigned seed = 1) : Input(random_tensor(dtype, shape, seed)) {}

 private:
  std::shared_ptr<Tensor> owner_;
};

Input integers(DType dtype, const Dims& shape, int low, int high) {
  Tensor tensor(dtype, shape);
  assign(tensor, random_integers(tensor.size(), 1, low, high));
  return Input(std::move(tensor));
}

void add_layers(Jobs& jobs, Index scale) {
  const Index rows = 40 * scale;
  const Input weight(f32, {160, 256}), bias(f32, {160}), x(f32, {rows, 256}, 2), dy(f32, {rows, 160});
  for (const Storage storage : {Storage::f32, Storage::bf16, Storage::f16, Storage::int8, Storage::int4}) {
    const auto packed =
        std::make_shared<PackedWeight>(pack(weight, {storage, storage == Storage::int8 ? -1 : 0}));
    const std::string name(name_of(storage));
    jobs.emplace_back("linear " + name, [=](const Context& context) {
      Tensor y(f32, {rows, 160});
      linear(x, *packed, y, {.bias = bias, .activation = Activation::gelu}, context);
      if (storage == Storage::int8)
        linear(x, *packed, y, {.beta = 1, .arithmetic = Arithmetic::int8}, context);
      if (storage == Storage::bf16)
        linear(x, *packed, y, {.beta = 1, .arithmetic = Arithmetic::bf16}, context);
      return y;
    });
    jobs.emplace_back("linear_transposed " + name, [=](const Context& context) {
      Tensor dx(f32, {rows, 256});
      linear_transposed(dy, *packed, dx, {}, context);
      return dx;
    });
    jobs.emplace_back("pack " + name, [=](const Context& context) {
      PackedWeight own = pack(x, {.storage = storage}, context).clone();
      repack(x, own, context);
      Tensor values(f32, x.shape());
      unpack(own, values, context);
      return values;
    });
  }
}

void add_transformer(Jobs& jobs, Index scale) {
  const Index rows = 40 * scale;
  const Input weight(f32, {160, 256}), x(f32, {rows, 256}, 2), gain(f32, {256});
  for (const Storage storage : {Storage::int16, Storage::int6, Storage::int4}) {
    const auto packed = std::make_shared<PackedWeight>(pack(weight, {.storage = storage}));
    const Arithmetic arithmetic = storage == Storage::int16 ? Arithmetic::int16 : Arithmetic::int8;
    jobs.emplace_back("gated_linear " + std::string(name_of(storage)), [=](const Context& context) {
      Tensor y(f32, {rows, 160});
      gated_linear(x, *packed, *packed, y, {.activation = Activation::silu, .arithmetic = arithmetic},
                   context);
      return y;
    });
  }
  const Input positions = integers(i64, {rows}, 0, 4000);
  jobs.emplace_back("along rows", [=](const Context& context) {
    Tensor y(f32, x.shape()), sums(f32, {rows});
    rms_norm(x, gain, y, {}, context);
    layer_norm(y, gain, gain, y, {.residual = x}, context);
    rope(y, positions, y, {}, context);
    log_softmax(y, y, -1, context);
    sum(y, sums, -1, context);
    return sums;
  });
  const Input q(f32, {4 * scale, 50, 32}), keys(f32, {2 * scale, 150, 32}, 2);
  jobs.emplace_back("fused attention", [=](const Context& context) {
    Tensor out(f32, q.shape());
    attention(q, keys, keys, out, {.window = 100}, context);
    KeyValueCache cache(2 * scale, 32, 150, Storage::f16);
    cache.append(keys, keys, context);
    Tensor again(f32, q.shape());
    attention(out, cache.clone(), again, {.causal = true}, context);
    return again;
  });
}

void add_products(Jobs& jobs, Index scale) {
  const auto add_product = [&](const char* name, const Input& a, const Input& b, DType result) {
    jobs.emplace_back(name, [=](const Context& context) {
      Tensor c(result, matmul_shape(a.shape(), b.shape()));
      matmul(a, b, c, {}, context);
      return c;
    });
  };
  add_product("tall", {f32, {200 * scale, 100}}, {f32, {100, 70}}, f32);
  add_product("wide", {f64, {30, 100}}, {f64, {100, 300 * scale}}, f64);
  add_product("deep", {f32, {20, 3000 * scale}}, {f32, {3000 * scale, 20}}, f32);
  add_product("gemv", {f32, {400 * scale, 300}}, {f32, {300}}, f32);
  add_product("batch", {f32, {500 * scale, 8, 8}}, {f32, {500 * scale, 8, 8}}, f32);
  add_product("halves", {bf16, {100 * scale, 120}}, {f16, {120, 90}}, bf16);
  add_product("bytes", integers(u8, {100 * scale, 200}, 0, 255), integers(i8, {200, 90}, -128, 127), i32);

  const Index sequences = 24 * scale;
  std::vector<Index> offsets{0};
  for (Index sequence = 0; sequence < sequences; ++sequence)
    offsets.push_back(offsets.back() + sequence * 7 % 24);
  const Input x(f32, {offsets.back(), 64}), matrices(f32, {sequences, 64, 64});
  const auto expert = std::make_shared<PackedWeight>(pack(matrices.select(0, 0)));
  jobs.emplace_back("grouped_gemm", [=](const Context& context) {
    Tensor y(f32, x.shape());
    std::vector<GemmArguments> products(sequences);
    for (Index s = 0; s < sequences; ++s) {
      products[s] = {x.slice(0, offsets[s], offsets[s + 1]), matrices.select(0, s).t(),
                     y.view().slice(0, offsets[s], offsets[s + 1])};
    }
    grouped_gemm(products, context);
    return y;
  });
  jobs.emplace_back("experts", [=](const Context& context) {
    Tensor y(f32, x.shape());
    ragged_matmul(x, offsets, matrices, y, {}, context);
    ragged_linear(x, offsets, std::vector<const PackedWeight*>(sequences, expert.get()), y, {.beta = 1},
                  context);
    return y;
  });
  jobs.emplace_back("attention", [=](const Context& context) {
    Tensor scores(f32, {ragged_scores_size(offsets, offsets)}), out(f32, x.shape());
    ragged_scores(x, offsets, x, offsets, scores, {}, context);
    ragged_combine(scores, offsets, x, offsets, out, {}, context);
    return out;
  });
}

void add_convolution(Jobs& jobs, Index scale) {
  const Input x(f32, {1, 32, 10 * scale, 12});
  const auto weight = std::make_shared<PackedWeight>(
      pack_convolution(random_tensor(f32, {32, 32, 3, 3}, 1), {.storage = Storage::int16}));
  jobs.emplace_back("convolution", [=](const Context& context) {
    Tensor y(f32, x.shape()), pooled(f32, pool_shape(x.shape(), {.kernel = 2}));
    convolution(x, *weight, y, {.arithmetic = Arithmetic::int16, .padding = 1}, context);
    max_pool(y, pooled, {.kernel = 2}, context);
    return pooled;
  });
}

void add_vectors(Jobs& jobs, Index scale) {
  const Input x(f32, {300 * scale, 256});
  jobs.emplace_back("elementwise", [=](const Context& context) {
    Tensor y(f32, x.shape());
    fill(2, y, context);
    axpy(0.5, x, y, context);
    mul(y, x.select(0, 0), y, context);
    exp(y, y, context);
    pow(y, 1.5, y, context);
    activate(Activation::tanh, y, y, context);
    return y;
  });
  jobs.emplace_back("copy", [=](const Context& context) {
    Tensor y(bf16, x.t().shape());
    copy(x.t(), y, context);
    return y;
  });
  jobs.emplace_back("reductions", [=](const Context& context) {
    const std::array results{dot(x, x, context), asum(x.t(), context),
                             static_cast<double>(iamax(x, context))};
    return Tensor::copy_of(view(results));
  });
}

void add_sparse_rows(Jobs& jobs, Index scale) {
  const Index height = 1000 * scale, count = 4000 * scale;
  const Input ids = integers(i64, {count}, 0, static_cast<int>(height) - 1);
  const Input values(f32, {count, 24}), table(f32, {height, 24}, 2);
  jobs.emplace_back("merge", [=](const Context& context) {
    const SelectedRowsView rows{Index{1} << 50, ids, values};
    return Tensor::copy_of(merge(add(rows, rows, context), context).values());
  });
  jobs.emplace_back("table", [=](const Context& context) {
    Tensor updated(f32, table.shape()), gathered(f32, values.shape());
    add_to({height, ids, values}, table, updated, -0.5, context);
    update_rows(RowUpdate::multiply, {height, ids, values}, updated, context);
    gather_rows(updated, ids, gathered, context);
    return gathered;
  });
  jobs.emplace_back("packed table", [=](const Context& context) {
    PackedWeight packed = pack(table, {}, context);
    add_to({height, ids, values}, packed, -0.5, context);
    Tensor gathered(f32, values.shape());
    gather_rows(packed, ids, gathered, context);
    return gathered;
  });
}

void add_decompositions(Jobs& jobs, const std::string& kind, const Input& a) {
  using namespace linalg;
  const auto add_job = [&](const char* name, Tensor (*run)(const ConstView&, const Context&)) {
    jobs.emplace_back(name + kind, [=](const Context& context) { return run(a, context); });
  };
  add_job("inv", [](auto& m, auto& on) { return inv(m, {}, on); });
  add_job("solve", [](auto& m, auto& on) { return solve(m, m.t(), {}, on); });
  add_job("slogdet", [](auto& m, auto& on) { return slogdet(m, {}, on).log_abs; });
  add_job("qr", [](auto& m, auto& on) { return qr(m, {}, on).q; });
  add_job("eigh", [](auto& m, auto& on) { return eigh(m, {}, on).vectors; });
  add_job("svd", [](auto& m, auto& on) { return svd(m, {}, on).u; });
  add_job("pinv", [](auto& m, auto& on) { return pinv(m, {}, on); });
  add_job("lstsq", [](auto& m, auto& on) { return lstsq(m, m.t(), {}, on).solution; });
  add_job("eigvals", [](auto& m, auto& on) { return eigvals(m, {}, on); });
  add_job("expm", [](auto& m, auto& on) { return expm(m, {}, on); });
  add_job("cholesky", [](auto& m, auto& on) {
    Tensor gram(m.dtype(), m.shape());
    matmul(m, m.t(), gram, {}, on);
    return cholesky_solve(cholesky(gram, {}, on), m, {}, on);
  });
}

/// A file's name, which no other thread or process has. Making it allocates nothing that could fail.
class TemporaryFile {
 public:
  TemporaryFile() { std::snprintf(path, sizeof path, "%s/oarlock-job-%d-%d", P_tmpdir, getpid(), count++); }
  ~TemporaryFile() { unlink(path); }

  char path[64];

 private:
  static inline std::atomic<int> count = 0;
};

void add_files(Jobs& jobs, Index scale) {
  const Input matrix(f32, {48, 64});
  jobs.emplace_back("files", [=](const Context& context) {
    const TemporaryFile plain, packed;
    std::vector<SaveItem> items;
    std::map<std::string, PackRequest> requests;
    for (Index layer = 0; layer < 4 * scale; ++layer) {
      items.emplace_back("layer " + std::to_string(layer), matrix);
      requests[items.back().name] = {{.storage = Storage::int4}};
    }
    save(plain.path, items, {{"scale", std::to_string(scale)}});
    pack_model(load(plain.path, {.map = false}), packed.path, requests, {}, context);
    return load(packed.path, {.verify = true}).read("layer 3");
  });
}

}  // namespace

std::vector<Job> make_jobs(Index scale) {
  Jobs jobs;
  add_layers(jobs, scale);
  add_transformer(jobs, scale);
  add_products(jobs, scale);
  add_convolution(jobs, scale);
  add_vectors(jobs, scale);
  add_sparse_rows(jobs, scale);
  add_decompositions(jobs, " of order 6", {f64, {100 * scale, 6, 6}});
  add_decompositions(jobs, " of order 50", {f64, {2 * scale, 50, 50}});
  add_files(jobs, scale);
  return jobs;
}

Context context_for_jobs(int threads) {
  // This opens the BLAS first, so that the LAPACK binds to it and not to the system's.
  static const std::string lapack = backend_info("reference").lapack_path;
  return Context({.threads = threads, .lapack = lapack});
}

}  // namespace oarlock::test
