#include <libxsmm.h>

#include <algorithm>

#include "product_data.hpp"

namespace bench {
namespace {

/// LIBXSMM is column-major, so it computes cᵀ = bᵀ·aᵀ. It can transpose only its second operand, our a.
template <class T>
auto generate(const ProductData& d, Index m, Index n) {
  const int flags = d.ta ? LIBXSMM_GEMM_FLAG_TRANS_B : LIBXSMM_GEMM_FLAG_NONE;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  const libxsmm_blasint lda = n, ldb = d.ta ? m : d.k, ldc = n;
  const T alpha = 1, beta = 0;
  if constexpr (sizeof(T) == 4) {
    return libxsmm_smmdispatch(n, m, d.k, &lda, &ldb, &ldc, &alpha, &beta, &flags, &prefetch);
  } else {
    return libxsmm_dmmdispatch(n, m, d.k, &lda, &ldb, &ldc, &alpha, &beta, &flags, &prefetch);
  }
}

template <class T>
Trial prepare_as(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const ProductData& d = *data;
  std::vector<decltype(generate<T>(d, 1, 1))> kernels;
  for (const auto& member : d.members) kernels.push_back(generate<T>(d, member.m, member.n));
  if (std::ranges::count(kernels, nullptr) > 0) return {};

  if (wanted.operation == "packed") {
    const Index bytes = d.n * d.k * Index{sizeof(T)};
    std::vector<std::shared_ptr<void>> copies;
    while (std::ssize(copies) < d.copies(bytes))
      libxsmm_otrans(copies.emplace_back(allocate(bytes)).get(), d.b<T>(), sizeof(T), d.k, d.n, d.k, d.n);
    return trial_of(data,
                    {in_rotation(copies, [kernel = kernels[0], a = d.a<T>(), c = d.c<T>()](const auto& b) {
                      kernel(static_cast<T*>(b.get()), a, c);
                    })});
  }
  if (d.tb) return {};
  std::vector<std::function<void()>> ways{[&d, kernels] {
    const T *a = d.a<T>(), *b = d.b<T>();
    T* c = d.c<T>();
    auto kernel = kernels.begin();
    for (const auto& p : d.members) (*kernel++)(b + p.b_offset, a + p.a_offset, c + p.c_offset);
  }};
  if (threads() > 1 && d.count > 1) {
    ways.push_back([&d, kernels] {
#pragma omp parallel for
      for (std::size_t i = 0; i < kernels.size(); ++i)
        kernels[i](d.b<T>(d.members[i]), d.a<T>(d.members[i]), d.c<T>(d.members[i]));
    });
  }
  return trial_of(data, ways);
}

Trial prepare(const Case& wanted) {
  // Its kernels do no cache blocking: past this size they are many times slower than the other peers.
  if (wanted.number("m") * wanted.number("n") * wanted.number("k") > Index{1} << 28) return {};
  const std::string type = wanted.word("type", "f32");
  return type == "f32" ? prepare_as<float>(wanted) : type == "f64" ? prepare_as<double>(wanted) : Trial{};
}

const Operation operations[] = {
    {"packed", prepare}, {"gemm", prepare}, {"batch", prepare}, {"ragged", prepare}};

}  // namespace

std::string about() { return "LIBXSMM " LIBXSMM_VERSION; }

}  // namespace bench
