// MKL's packed products, on a `PackedWeight` inside the caller's buffer.

#include <cstring>
#include <optional>

#include "products.hpp"

namespace oarlock::dropin {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::uint64_t signature = 0x316b636f6c72616f;  // "oarlock1"

/// The start of a buffer, at any alignment. The weight is B transposed, or A.
struct Header {
  std::uint64_t signature;
  PackedLayout layout;
  std::size_t offset;
  std::size_t bytes;
  double alpha;
};

PackedLayout layout_of(DType dtype, Index outputs, Index inputs) {
  return {.storage = dtype == DType::f32 ? Storage::f32 : Storage::f64, .outputs = outputs, .inputs = inputs};
}

/// Where a weight in f32 or f64 holds an element: docs/file-format.md gives the panels.
template <class T>
Index offset_in_panels(Index inputs, Index output, Index input) {
  constexpr Index width = alignment / sizeof(T);
  return (output / width * inputs + input) * width + output % width;
}

template <class T>
void pack_in_loops(const ConstView& weight, std::span<std::byte> memory) {
  std::ranges::fill(memory, std::byte{0});
  for (Index output = 0; output < weight.shape(0); ++output) {
    for (Index input = 0; input < weight.shape(1); ++input) {
      reinterpret_cast<T*>(memory.data())[offset_in_panels<T>(weight.shape(1), output, input)] =
          Factor{weight}.at<T>(output, input);
    }
  }
}

struct PackedOperand {
  PackedOperand(DType dtype, const void* buffer, Index outputs, Index inputs) {
    Header header{};
    if (buffer != nullptr) std::memcpy(&header, buffer, sizeof(header));
    if (header.signature != signature || header.layout != layout_of(dtype, outputs, inputs)) {
      throw Error(ErrorCode::invalid_argument,
                  "gemm_compute: an operand was not packed by this library with this type and shape");
    }
    weight = PackedWeight::borrow({static_cast<const std::byte*>(buffer) + header.offset, header.bytes},
                                  header.layout);
    alpha = header.alpha;
  }

  PackedWeight weight;
  double alpha;
};

/// A, or B transposed: rows of k elements, packed or not.
struct Side {
  Side(const Gemm& call, const Operand& operand, Index count, bool is_b) {
    if (operand.trans == CblasPacked) {
      packed.emplace(call.dtype, operand.data, count, call.k);
    } else {
      rows = is_b ? operand.view(call.dtype, call.layout, call.k, count).t()
                  : operand.view(call.dtype, call.layout, count, call.k);
    }
  }

  double alpha() const { return packed ? packed->alpha : 1; }

  template <class T>
  T at(Index row, Index step) const {
    if (!packed) return Factor{rows}.at<T>(row, step);
    const PackedWeight& weight = packed->weight;
    return reinterpret_cast<const T*>(
        weight.bytes().data())[offset_in_panels<T>(weight.layout().inputs, row, step)];
  }

  std::optional<PackedOperand> packed;
  ConstView rows;
};

void compute_by_library(const Side& a, const Side& b, const View& c, const LinearOptions& options) {
  // Cᵀ = Bᵀ·Aᵀ
  if (!b.packed) return compute_by_library(b, a, c.t(), options);
  if (!a.packed) return linear(a.rows, b.packed->weight, c, options, context());
  Tensor rows(c.dtype(), a.packed->weight.shape());
  unpack(a.packed->weight, rows, context());
  linear(rows, b.packed->weight, c, options, context());
}

template <class T>
void compute(const Gemm& call, const View& c) {
  const HonestFlags flags([&] { return c; });
  const Side a(call, call.a, call.m, false), b(call, call.b, call.n, true);
  const double alpha = a.alpha() * b.alpha(), beta = call.options.beta.real();
  if (library_does([&] { compute_by_library(a, b, c, {.alpha = alpha, .beta = beta}); })) return;
  multiply_in_loops([&](Index row, Index step) { return a.at<T>(row, step); },
                    [&](Index step, Index column) { return b.at<T>(column, step); }, call.k, c,
                    static_cast<T>(alpha), static_cast<T>(beta));
}

}  // namespace

std::size_t packed_bytes(DType dtype, int identifier, Index m, Index n, Index k) {
  const int position = identifier != CblasAMatrix && identifier != CblasBMatrix ? 1
                       : m < 0                                                  ? 2
                       : n < 0                                                  ? 3
                       : k < 0                                                  ? 4
                                                                                : 0;
  if (position != 0) {
    report_bad_argument(dtype, "GEMM_PACK_GET_SIZE", position);
    return 0;
  }
  std::size_t bytes = 0;
  guarded([&] {
    // PaddlePaddle allocates for one order of the two sizes and packs the other.
    const Index outputs = identifier == CblasAMatrix ? m : n;
    bytes = sizeof(Header) + alignment +
            std::max(packed_size(layout_of(dtype, outputs, k)), packed_size(layout_of(dtype, k, outputs)));
  });
  return bytes;
}

void pack_operand(DType dtype, int layout, int identifier, Index m, Index n, Index k, double alpha,
                  const Operand& source, void* packed) {
  const bool is_a = identifier == CblasAMatrix;
  const Index rows = is_a ? m : k;
  const Index columns = is_a ? k : n;
  const int position = !is_layout(layout)                            ? 0
                       : !is_a && identifier != CblasBMatrix         ? 1
                       : !source.has_valid_trans()                   ? 2
                       : m < 0                                       ? 3
                       : n < 0                                       ? 4
                       : k < 0                                       ? 5
                       : !source.has_valid_ld(layout, rows, columns) ? 8
                       : packed == nullptr                           ? 9
                                                                     : -1;
  if (position >= 0) return report_bad_argument(dtype, "GEMM_PACK", position);

  Header header{};  // If packing fails, this stays unsigned and `compute` refuses it.
  guarded([&] {
    const PackedLayout weight_layout = layout_of(dtype, is_a ? m : n, k);
    const std::size_t bytes = packed_size(weight_layout);
    const std::size_t offset =
        sizeof(Header) + -(reinterpret_cast<std::uintptr_t>(packed) + sizeof(Header)) % alignment;
    if (alpha != 0) {
      const View matrix = source.view(dtype, layout, rows, columns);
      const View weight = is_a ? matrix : matrix.t();
      const std::span memory(static_cast<std::byte*>(packed) + offset, bytes);
      if (!library_does([&] { pack_into(weight, memory, {}, context()); }))
        (dtype == DType::f32 ? pack_in_loops<float> : pack_in_loops<double>)(weight, memory);
    }
    header = {signature, weight_layout, offset, bytes, alpha};
  });
  std::memcpy(packed, &header, sizeof(header));
}

void gemm_compute(const Gemm& call) {
  if (!call.is_valid("GEMM_COMPUTE", true) || call.changes_nothing()) return;
  if (call.a.trans != CblasPacked && call.b.trans != CblasPacked) return gemm(call);
  guarded([&] { return call.c.view(call.dtype, call.layout, call.m, call.n); },
          [&](const View& c) { (call.dtype == DType::f32 ? compute<float> : compute<double>)(call, c); });
}

}  // namespace oarlock::dropin
