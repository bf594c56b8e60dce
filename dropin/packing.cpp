// MKL's packed products, on a `PackedWeight` inside the caller's buffer.

#include <cstring>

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

void compute(const Gemm& call, const View& c) {
  const HonestFlags flags([&] { return c; });
  const auto layer = [&](const ConstView& x, const PackedOperand& packed, const View& y, double alpha) {
    linear(x, packed.weight, y, {.alpha = alpha * packed.alpha, .beta = call.options.beta.real()}, context());
  };
  if (call.b.trans != CblasPacked) {
    // Cᵀ = Bᵀ·Aᵀ
    return layer(call.b.view(call.dtype, call.layout, call.k, call.n).t(),
                 {call.dtype, call.a.data, call.m, call.k}, c.t(), 1);
  }
  const PackedOperand b(call.dtype, call.b.data, call.n, call.k);
  if (call.a.trans != CblasPacked)
    return layer(call.a.view(call.dtype, call.layout, call.m, call.k), b, c, 1);
  const PackedOperand a(call.dtype, call.a.data, call.m, call.k);
  Tensor rows(call.dtype, a.weight.shape());
  unpack(a.weight, rows, context());
  layer(rows, b, c, a.alpha);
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
      pack_into(is_a ? matrix : matrix.t(), {static_cast<std::byte*>(packed) + offset, bytes}, {}, context());
    }
    header = {signature, weight_layout, offset, bytes, alpha};
  });
  std::memcpy(packed, &header, sizeof(header));
}

void gemm_compute(const Gemm& call) {
  if (!call.is_valid("GEMM_COMPUTE", true) || call.changes_nothing()) return;
  if (call.a.trans != CblasPacked && call.b.trans != CblasPacked) return gemm(call);
  guarded([&] { return call.c.view(call.dtype, call.layout, call.m, call.n); },
          [&](const View& c) { compute(call, c); });
}

}  // namespace oarlock::dropin
