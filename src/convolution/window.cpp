#include "convolution/window.hpp"

#include <algorithm>
#include <cstring>

#include "core/shapes.hpp"
#include "product/rows.hpp"

namespace oarlock::convolving {
namespace {

/// Calls `use(from, to, count)` on each stretch of evenly spaced pixels, whose rows are pixels.
template <class Use>
void for_each_stretch(const Image& from, const Image& to, const Coordinates& sizes, const Use& use) {
  LoopNest<2> walk;
  for (int at = 0; at < axis_count; ++at) walk.add_inner_axis(sizes[at], {from.strides[at], to.strides[at]});
  const auto rows_of = [&](const Image& image, Index offset, int operand) {
    return Matrix{image.data, image.dtype, walk.inner_stride()[operand], image.channel_stride}.moved(offset);
  };
  walk.for_each_run(0, walk.count(), [&](const auto& offsets, Index count) {
    use(rows_of(from, offsets[0], 0), rows_of(to, offsets[1], 1), count);
  });
}

void quantize(const Method& method, const Matrix& from, const Matrix& to, Index pixels, Index channels,
              Isa isa) {
  const Rows rows{.data = static_cast<std::byte*>(to.data),
                  .stride = to.row_bytes(),
                  .block_stride = method.pixel.block_bytes};
  stage_blocks({.stager = method.stager, .block = method.pixel.block, .storage = Storage::as_given}, from,
               pixels, channels, rows, isa);
}

/// Zeros also make a quantized pixel of zeros. Pixels lie side by side along a line.
void fill_with_zeros(const Image& to, Coordinates sizes) {
  const Index count = std::exchange(sizes[line_axis], 1) * to.strides[line_axis];
  if (count == 0) return;
  for_each_point(sizes, [&](const Coordinates& line) {
    std::fill_n(static_cast<float*>(to.from(line).data), count, 0.0F);
  });
}

}  // namespace

void copy_pixels(Isa isa, const Image& from, const Image& to, const Coordinates& sizes, Index channels) {
  for_each_stretch(from, to, sizes, [&](const Matrix& source, const Matrix& target, Index pixels) {
    const auto is_dense = [&](const Matrix& rows) {
      return rows.dtype == DType::f32 && rows.column_stride == 1 && rows.row_stride == channels;
    };
    if (is_dense(source) && is_dense(target)) {
      std::memcpy(target.data, source.data, static_cast<std::size_t>(pixels * source.row_bytes()));
    } else {
      copy_matrix(isa, source, target, pixels, channels);
    }
  });
}

const void* stage_window(const Problem& problem, const Plan& plan, const Box& box, Range channels,
                         std::byte* memory, Isa isa) {
  const WindowLayout& layout = plan.window;
  Image window{.data = memory};
  Coordinates pieces;
  for (int at = 0; at < axis_count; ++at) {
    window.strides[at] = layout.strides[at] / Index{sizeof(float)};
    const Axis& axis = problem.axes[at];
    pieces[at] = layout.is_by_tap[at] ? axis.taps : 1;
    if (plan.method.skips_padding && !layout.is_by_tap[at])
      window.data = advance(
          window.data, std::min<Index>(axis.start + box.corner[at] * axis.stride, 0) * layout.strides[at]);
  }
  for_each_point(pieces, [&](const Coordinates& piece) {
    Image from = problem.x.from({}, channels.begin), to = window;
    to.data = advance(to.data, dot(piece, layout.tap_strides));
    Coordinates sizes;
    for (int at = 0; at < axis_count; ++at)
      sizes[at] = layout.is_by_tap[at] ? box.sizes[at] : problem.axes[at].span(box.sizes[at]);
    // Axis by axis, the padding at both ends is filled and cut off.
    for (int at = 0; at < axis_count; ++at) {
      const Axis& axis = problem.axes[at];
      const Index step = layout.is_by_tap[at] ? axis.stride : 1;
      const Index start = axis.start + box.corner[at] * axis.stride + piece[at] * axis.dilation;
      const Index length = sizes[at], first = std::clamp<Index>(ceil_div(-start, step), 0, length);
      const Index end = std::clamp(ceil_div(axis.inputs - start, step), first, length);
      const auto from_position = [&](const Image& image, Index position) {
        Coordinates pixel{};
        pixel[at] = position;
        return image.from(pixel);
      };
      for (const auto& [begin, count] : {std::pair<Index, Index>(0, first), {end, length - end}}) {
        sizes[at] = count;
        if (count > 0 && !plan.method.skips_padding) fill_with_zeros(from_position(to, begin), sizes);
      }
      sizes[at] = end - first;
      if (first == end) return;
      from = from_position(from, start + first * step);
      from.strides[at] *= step;
      to = from_position(to, first);
    }
    if (plan.method.stager.stage == nullptr) return copy_pixels(isa, from, to, sizes, channels.size());
    for_each_stretch(from, to, sizes, [&](const Matrix& source, const Matrix& target, Index pixels) {
      quantize(plan.method, source, target, pixels, channels.size(), isa);
    });
  });
  return window.data;
}

}  // namespace oarlock::convolving
