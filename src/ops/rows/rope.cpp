#include <cmath>
#include <cstring>
#include <numbers>

#include "core/convert.hpp"
#include "kernels/rows/along_rows.hpp"
#include "kernels/vector.hpp"
#include "oarlock/rows.hpp"
#include "ops/rows/row_walk.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

constexpr Checks check("rope");
constexpr double turned_per_thread = 16384;
constexpr double angles_per_thread = 1024;
constexpr Index position_limit = Index{1} << 32;
/// Beyond this a position's turns would have no fraction left.
constexpr double highest_frequency = 0x1p20;

Index checked_pairs(const ConstView& x, const RopeOptions& options) {
  const Index size = x.shape(-1);
  if (!options.frequencies) {
    if (size % 2 != 0) fail(ErrorCode::shape_mismatch, "rope: the head size is {} but must be even", size);
    if (!(options.base >= 1 && std::isfinite(options.base)))
      fail(ErrorCode::invalid_argument, "rope: base is {} but must be finite and at least 1", options.base);
    return size / 2;
  }
  check.rank("frequencies", options.frequencies, 1);
  check.f32_or_f64("frequencies", options.frequencies);
  check.place("frequencies", options.frequencies, Place::cpu());
  if (2 * options.frequencies.size() > size) {
    fail(ErrorCode::shape_mismatch, "rope: there are {} frequencies, but a head of size {} has only {} pairs",
         options.frequencies.size(), size, size / 2);
  }
  return options.frequencies.size();
}

/// In turns for each position.
void write_frequencies(const RopeOptions& options, Index pairs, double* out, Isa isa) {
  if (const ConstView& given = options.frequencies) {
    converter(given.dtype(), DType::f64)(given.data(), given.stride(0), out, 1, pairs);
  } else {
    const kernels::VectorKernels& maps = kernels::vector_kernels(isa, DType::f64);
    double logarithm = 0;
    maps[kernels::Map::log](&options.base, &options.base, &logarithm, 1, 0);
    for (Index i = 0; i < pairs; ++i)
      out[i] = -logarithm * static_cast<double>(i) / static_cast<double>(pairs);
    maps[kernels::Map::exp](out, out, out, pairs, 0);
  }
  for (Index i = 0; i < pairs; ++i) {
    if (!(std::abs(out[i]) <= highest_frequency))
      fail(ErrorCode::invalid_argument, "rope: frequencies[{}] is {} but must lie within ±2^20", i, out[i]);
    out[i] *= std::numbers::inv_pi / 2;
  }
}

/// In row-major order.
void write_positions(const ConstView& positions, Index* out) {
  const LoopNest<1> nest(positions.shape(), {&positions.strides()});
  const ConvertRun read = converter(positions.dtype(), DType::i64);
  Index* next = out;
  nest.for_each_run(0, positions.size(), [&](const auto& offsets, Index count) {
    read(advance(positions.data(), offsets[0] * bytes_of(positions.dtype())), nest.inner_stride()[0], next, 1,
         count);
    next += count;
  });
  const Index* stray = std::find_if(
      out, next, [](Index position) { return position <= -position_limit || position >= position_limit; });
  if (stray != next) fail(ErrorCode::out_of_range, "rope: position {} is outside (-2^32, 2^32)", *stray);
}

}  // namespace

void rope(const ConstView& x, const ConstView& positions, const View& y, const RopeOptions& options,
          const Context& context) {
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), x, positions, y);
  const DType computed = check_rows_of_floats(check, x);
  check_output_like(check, "y", y, x);
  check.given("positions", positions);
  check.place("positions", positions, Place::cpu());
  if (positions.dtype() != DType::i32) check.dtype("positions", positions, DType::i64);
  Dims shape = without_last(x.shape(), 1);
  broadcast_strides(check.operation(), "positions", positions.shape(), positions.strides(), shape);
  const Index pairs = checked_pairs(x, options);
  if (y.size() == 0) return;

  // The heads of a token share its angles, so they are found once.
  const Index count = positions.size();
  const Index row_bytes = 2 * pairs * bytes_of(computed);
  const Scratch scratch((pairs + count) * 8 + count * row_bytes);
  auto* frequencies = scratch.data<double>();
  Index* tokens = scratch.data<Index>() + pairs;
  void* angles = tokens + count;
  write_frequencies(options, pairs, frequencies, state.isa);
  write_positions(positions, tokens);
  const kernels::AlongRowKernels& kernels = kernels::along_row_kernels(state.isa, computed);
  parallel_ranges(state, threads_for(state, static_cast<double>(count * pairs), angles_per_thread), count, 1,
                  [&](Index begin, Index end) {
                    for (Index i = begin; i < end; ++i)
                      kernels.find_angles(static_cast<double>(tokens[i]), frequencies, pairs,
                                          advance(angles, i * row_bytes));
                  });

  Dims table_shape = positions.shape();
  table_shape.push_back(2 * pairs);
  shape.push_back(2 * pairs);
  const ConstView table =
      pairs == 0 ? ConstView() : ConstView(angles, computed, table_shape).broadcast_to(shape);
  const auto unturned_bytes = static_cast<std::size_t>(x.shape(-1) * bytes_of(computed) - row_bytes);
  for_each_row<3>({x, table, y}, 2, turned_per_thread, state, [&](const auto& rows) {
    kernels.rotate(rows[0], rows[1], rows[2], pairs, options.interleaved);
    if (unturned_bytes > 0)
      std::memmove(advance(rows[2], row_bytes), advance(rows[0], row_bytes), unturned_bytes);
  });
}

}  // namespace oarlock
