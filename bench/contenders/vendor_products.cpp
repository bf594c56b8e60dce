#include <algorithm>

#include "product_data.hpp"
#include "vendor.hpp"

namespace bench {
namespace {

enum { row_major = 101, plain = 111, transposed = 112, is_packed = 151, b_matrix = 162 };

int op(bool transposes) { return transposes ? transposed : plain; }

template <class T>
struct Blas {
  template <class Signature>
  static Signature* find(const std::string& name) {
    return vendor_function<Signature>("cblas_" + prefix<T> + name);
  }

  using Gemm = void(int, int, int, int, int, int, T, const T*, int, const T*, int, T, T*, int);
  using Gemv = void(int, int, int, int, T, const T*, int, const T*, int, T, T*, int);
  Gemm* gemm = find<Gemm>("gemm");
  Gemv* gemv = find<Gemv>("gemv");

  /// gemm, and for one row gemv too, on whichever b `with_b` hands over.
  template <class WithB>
  void add_ways(std::vector<std::function<void()>>& ways, const ProductData& d, bool tb, WithB with_b) const {
    const int m = d.m, n = d.n, k = d.k, lda = d.lda(), ldb = tb ? k : n;
    const T* a = d.a<T>();
    T* c = d.c<T>();
    ways.push_back(with_b([=, ta = d.ta, call = gemm](const T* b) {
      call(row_major, op(ta), op(tb), m, n, k, 1, a, lda, b, ldb, 0, c, n);
    }));
    if (m == 1) {
      ways.push_back(with_b([=, call = gemv](const T* b) {
        call(row_major, op(!tb), tb ? n : k, ldb, 1, b, ldb, a, 1, 0, c, 1);
      }));
    }
  }
};

template <class T>
Trial packed(const std::shared_ptr<ProductData>& data) {
  const ProductData& d = *data;
  const int m = d.m, n = d.n, k = d.k;
  const Index bytes = d.n * d.k * Index{sizeof(T)};
  using Buffers = std::vector<std::shared_ptr<void>>;
  const auto rotating = [](const Buffers& buffers) {
    return [buffers](auto use) {
      return in_rotation(buffers, [use](const auto& b) { use(static_cast<const T*>(b.get())); });
    };
  };

  // With no packing call, the best that can be done beforehand is to choose the orientation.
  std::vector<std::function<void()>> ways;
  for (const bool tb : {true, false}) {
    Buffers copies{allocate(bytes)};
    T* first = static_cast<T*>(copies[0].get());
    for (Index block = 0; block < k; block += 16) {
      for (Index j = 0; j < n; ++j) {
        for (Index i = block; i < std::min(block + 16, d.k); ++i)
          first[tb ? j * k + i : i * n + j] = d.b<T>()[j * k + i];
      }
    }
    while (std::ssize(copies) < d.copies(bytes))
      std::copy_n(first, d.n * d.k, static_cast<T*>(copies.emplace_back(allocate(bytes)).get()));
    Blas<T>().add_ways(ways, d, tb, rotating(copies));
  }

  if (const auto packed_size =
          Blas<T>::template find<std::size_t(int, int, int, int)>("gemm_pack_get_size")) {
    const auto pack =
        Blas<T>::template find<void(int, int, int, int, int, int, T, const T*, int, T*)>("gemm_pack");
    const auto compute =
        Blas<T>::template find<void(int, int, int, int, int, int, const T*, int, const T*, int, T, T*, int)>(
            "gemm_compute");
    Buffers copies;
    // MKL asks for megabytes that it never touches, and on huge pages they would fill the memory.
    const auto asked = static_cast<Index>((packed_size(b_matrix, m, n, k) / 64 + 1) * 64);
    while (std::ssize(copies) < std::min(d.copies(bytes), (Index{8} << 30) / asked)) {
      copies.emplace_back(std::aligned_alloc(64, asked), std::free);
      pack(row_major, b_matrix, transposed, m, n, k, 1, d.b<T>(), k, static_cast<T*>(copies.back().get()));
    }
    ways.push_back(rotating(copies)([=, a = d.a<T>(), c = d.c<T>()](const T* b) {
      compute(row_major, plain, is_packed, m, n, k, a, k, b, k, 0, c, n);
    }));
  }
  return trial_of(data, ways);
}

template <class T>
Trial one_product(const std::shared_ptr<ProductData>& data) {
  std::vector<std::function<void()>> ways;
  Blas<T>().add_ways(ways, *data, data->tb, [b = data->b<T>()](auto use) { return [=] { use(b); }; });
  return trial_of(data, ways);
}

template <class T>
Trial many(const std::shared_ptr<ProductData>& data, bool is_ragged) {
  const ProductData& d = *data;
  const Blas<T> blas;
  std::vector<std::function<void()>> ways{[&d, blas] {
    for (const auto& p : d.members) {
      blas.gemm(row_major, plain, op(d.tb), p.m, p.n, d.k, 1, d.a<T>(p), d.k, d.b<T>(p), d.ldb(), 0,
                d.c<T>(p), p.n);
    }
  }};
  if (d.m == 1) {
    ways.push_back([&d, blas] {
      for (const auto& p : d.members)
        blas.gemv(row_major, op(!d.tb), d.tb ? d.n : d.k, d.ldb(), 1, d.b<T>(p), d.ldb(), d.a<T>(p), 1, 0,
                  d.c<T>(p), 1);
    });
  }
  using Strided =
      void(int, int, int, int, int, int, T, const T*, int, int, const T*, int, int, T, T*, int, int, int);
  // OpenBLAS's batch calls crash on small matrices.
  if (const auto strided = Blas<T>::template find<Strided>("gemm_batch_strided");
      strided != nullptr && !is_ragged && !is_openblas()) {
    ways.push_back([&d, strided] {
      strided(row_major, plain, op(d.tb), d.m, d.n, d.k, 1, d.a<T>(), d.k, d.m * d.k, d.b<T>(), d.ldb(),
              d.n * d.k, 0, d.c<T>(), d.n, d.m * d.n, d.count);
    });
  }
  return trial_of(data, ways);
}

template <class T>
Trial prepare_as(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  if (wanted.operation == "packed") return packed<T>(data);
  return wanted.operation == "gemm" ? one_product<T>(data) : many<T>(data, wanted.operation == "ragged");
}

Trial prepare(const Case& wanted) {
  const std::string type = wanted.word("type", "f32");
  return type == "f32" ? prepare_as<float>(wanted) : type == "f64" ? prepare_as<double>(wanted) : Trial{};
}

const Operation operations[] = {
    {"packed", prepare}, {"gemm", prepare}, {"batch", prepare}, {"ragged", prepare}};

}  // namespace
}  // namespace bench
