// LAPACK at its best: workspaces made ahead, no checks, and row-major matrices taken as their transposes. MKL
// also gets its strided batches and its compact layout, both in blocks that stay in the cache. Its compact LU
// is left out, since it does not pivot.

#include <array>
#include <type_traits>

#include "decomposition_data.hpp"
#include "vendor.hpp"

namespace bench {
namespace {

template <class T>
class Routine {
 public:
  explicit Routine(const std::string& name, const std::string& before = "")
      : address_(vendor_address(before + prefix<T> + name)) {}
  explicit operator bool() const { return address_ != nullptr; }

  /// Everything by address, and then the lengths of two one-letter strings.
  template <class... Arguments>
  void operator()(const Arguments&... arguments) const {
    by_value(pointer_to(arguments)..., std::size_t{1}, std::size_t{1});
  }

  template <class... Arguments>
  void by_value(Arguments... arguments) const {
    reinterpret_cast<void (*)(Arguments...)>(address_)(arguments...);
  }

 private:
  template <class Argument>
  static const void* pointer_to(const Argument& argument) {
    if constexpr (std::is_pointer_v<Argument>) {
      return argument;
    } else {
      return &argument;
    }
  }

  void* address_;
};

template <class T>
class Ways {
 public:
  using List = std::vector<std::function<void()>>;

  explicit Ways(DecompositionData<T>& data) : d(data) {
    d.x_is_transposed = d.operation == "eigh" || d.operation == "lu";
  }

  List all() {
    List ways = d.operation == "inv"                  ? inverses()
                : d.operation == "solve"              ? solves()
                : d.operation.starts_with("cholesky") ? choleskys()
                                                      : List{};
    if (d.operation == "lu") {
      ways.push_back(in_blocks(1, [this](Index i, int) {
        getrf(n, n, copy_of_a(i, 1, d.x + i * area), n, &d.pivots[i * n], info.data());
      }));
    } else if (d.operation == "eigh") {
      for (const char triangle : {'L', 'U'}) {
        ways.push_back(in_blocks(1, [this, triangle](Index i, int) {
          syevd('V', triangle, n, copy_of_a(i, 1, d.x + i * area), n, d.s + i * n, work, work_size,
                integers.data(), 8 * n + 3, info.data());
        }));
      }
    } else if (d.operation == "svd") {
      ways.push_back(in_blocks(1, [this](Index i, int) {
        gesdd('S', n, n, copy_of_a(i, 1, scratch), n, d.s + i * n, d.vh + i * area, n, d.x + i * area, n,
              work, work_size, integers.data(), info.data());
      }));
    }
    return ways;
  }

 private:
  static constexpr int max_block = 256;

  template <class Body>
  std::function<void()> in_blocks(int size, Body body) {
    return [this, size, body] {
      for (Index i = 0; i < d.count; i += size) body(i, static_cast<int>(std::min<Index>(size, d.count - i)));
    };
  }

  T* copy_of_a(Index first, int count, T* to) const {
    return std::copy_n(d.a + first * area, count * area, to) - count * area;
  }
  T* copy_of_b(Index first, int count) const {
    return std::copy_n(d.b + first * n, count * n, d.s + first * n) - count * n;
  }

  List inverses() {
    List ways{in_blocks(1,
                        [this](Index i, int) {
                          T* x = copy_of_a(i, 1, d.x + i * area);
                          getrf(n, n, x, n, integers.data(), info.data());
                          getri(n, x, n, integers.data(), work, work_size, info.data());
                        }),
              in_blocks(1, [this](Index i, int) {
                T* x = d.x + i * area;
                std::fill_n(x, area, 0);
                for (int k = 0; k < n; ++k) x[k * n + k] = 1;
                getrf(n, n, copy_of_a(i, 1, scratch), n, integers.data(), info.data());
                getrs('N', n, n, scratch, n, integers.data(), x, n, info.data());
              })};
    if (!getrf_batch) return ways;
    ways.push_back(in_blocks(block, [this](Index i, int count) {
      getrf_batch(n, n, copy_of_a(i, count, scratch), n, area, integers.data(), n, count, info.data());
      getri_batch(n, scratch, n, area, integers.data(), n, d.x + i * area, n, area, count, info.data());
    }));
    return ways;
  }

  List solves() {
    List ways{in_blocks(1, [this](Index i, int) {
      getrf(n, n, copy_of_a(i, 1, scratch), n, integers.data(), info.data());
      getrs('T', n, 1, scratch, n, integers.data(), copy_of_b(i, 1), n, info.data());
    })};
    if (!getrf_batch) return ways;
    ways.push_back(in_blocks(block, [this](Index i, int count) {
      getrf_batch(n, n, copy_of_a(i, count, scratch), n, area, integers.data(), n, count, info.data());
      getrs_batch('T', n, 1, scratch, n, area, integers.data(), n, copy_of_b(i, count), n, n, count,
                  info.data());
    }));
    return ways;
  }

  List choleskys() {
    const bool solves = d.operation == "cholesky_solve";
    List ways;
    for (const char triangle : {'L', 'U'}) {
      ways.push_back(in_blocks(1, [this, solves, triangle](Index i, int) {
        d.x_is_transposed = triangle == 'L';
        T* factor = copy_of_a(i, 1, d.x + i * area);
        potrf(triangle, n, factor, n, info.data());
        if (solves) potrs(triangle, n, 1, factor, n, copy_of_b(i, 1), n, info.data());
      }));
    }
    if (!potrf_compact || d.count == 1) return ways;
    const int format = vendor_function<int()>("mkl_get_format_compact")();
    ways.push_back(in_blocks(block, [this, solves, format](Index i, int count) {
      constexpr int column_major = 102, plain = 111, transposed = 112, upper = 121, non_unit = 131,
                    left = 141;
      d.x_is_transposed = false;
      pack.by_value(column_major, n, n, pointers(d.a + i * area, area, count), n, scratch, n, format, count);
      potrf_compact.by_value(column_major, upper, n, scratch, n, info.data(), format, count);
      unpack.by_value(column_major, n, n, pointers(d.x + i * area, area, count), n, scratch, n, format,
                      count);
      if (!solves) return;
      pack.by_value(column_major, n, 1, pointers(d.b + i * n, n, count), n, work, n, format, count);
      for (const int op : {transposed, plain})
        trsm_compact.by_value(column_major, left, upper, op, non_unit, n, 1, T{1}, scratch, n, work, n,
                              format, count);
      unpack.by_value(column_major, n, 1, pointers(d.s + i * n, n, count), n, work, n, format, count);
    }));
    return ways;
  }

  T** pointers(T* first, Index step, int count) {
    for (int i = 0; i < count; ++i) members[i] = first + i * step;
    return members.data();
  }

  DecompositionData<T>& d;
  const int n = static_cast<int>(d.n), area = n * n;
  const int block = d.count == 1 ? 1 : std::clamp(16384 / area / 16 * 16, 16, max_block);
  const int work_size = 5 * area + max_block * n + 8192;
  T *scratch = d.array(Index{block} * area), *work = d.array(work_size);
  std::vector<int> integers = std::vector<int>(max_block * n);
  std::array<int, max_block> info{};
  std::array<T*, max_block> members{};
  Routine<T> getrf{"getrf_"}, getri{"getri_"}, getrs{"getrs_"}, potrf{"potrf_"}, potrs{"potrs_"},
      syevd{"syevd_"}, gesdd{"gesdd_"};
  Routine<T> getrf_batch{"getrf_batch_strided"}, getri_batch{"getri_oop_batch_strided"},
      getrs_batch{"getrs_batch_strided"};
  Routine<T> pack{"gepack_compact", "mkl_"}, unpack{"geunpack_compact", "mkl_"};
  Routine<T> potrf_compact{"potrf_compact", "mkl_"}, trsm_compact{"trsm_compact", "mkl_"};
};

const DecompositionOperations<Ways> operations;

}  // namespace
}  // namespace bench
