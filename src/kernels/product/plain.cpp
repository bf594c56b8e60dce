#include <complex>

#include "core/memory.hpp"
#include "kernels/product/dots.hpp"
#include "kernels/product/fold.hpp"
#include "kernels/product/one_row.hpp"
#include "kernels/product/panel_copy.hpp"
#include "kernels/product/repeat.hpp"
#include "kernels/product/tiny.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class T>
void transpose_panels(Block& block, std::byte* room) {
  constexpr Index width = panel_columns<T>;
  const Index stride = copied_panel_stride(block.depth);
  for (Index step = 0; step < block.depth; step += width) {
    copy_to_panels<T>({.rows = std::min(width, block.depth - step),
                       .columns = block.columns,
                       .from = advance(block.b, step / width * block.b_panel_stride),
                       .from_dtype = dtype_of<T>,
                       .from_row_stride = sizeof(T),
                       .from_column_stride = cache_line,
                       .to = room + step * cache_line,
                       .to_line_stride = cache_line,
                       .to_panel_stride = stride});
  }
  block.point_at(room, stride);
}
template void transpose_panels<float>(Block&, std::byte*);
template void multiply_by_dots<float>(const Block&);

namespace {

template <class T>
void copy_b(Block& block, std::byte* room) {
  const Index stride = copied_panel_stride(block.depth);
  copy_to_panels<T>({.rows = block.depth,
                     .columns = block.columns,
                     .from = block.b,
                     .from_dtype = block.b_dtype,
                     .from_row_stride = block.b_line_stride,
                     .from_column_stride = block.b_column_stride,
                     .to = room,
                     .to_line_stride = cache_line,
                     .to_panel_stride = stride});
  block.point_at(room, stride);
}

template <class T>
void repeat_tiles_on_copy(const Block& shape, const Repeats& repeats) {
  const Scratch room(ceil_div(shape.columns, panel_columns<T>) * copied_panel_stride(shape.depth));
  Block block = shape;
  for_each_member(block, repeats, [&]() OARLOCK_INLINE_LAMBDA {
    block.b_line_stride = shape.b_line_stride;
    block.b_column_stride = shape.b_column_stride;
    copy_b<T>(block, room.data());
    multiply_by_small_tiles<T>(block, {.a = block.a, .b = block.b, .c = block.c});
  });
}

template <class T>
HWY_INLINE void multiply_complex(const Block& block) {
  using Number = std::complex<T>;
  // The standard's product spends long on infinities.
  const auto times = [](Number x, Number y) OARLOCK_INLINE_LAMBDA {
    return Number(x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real());
  };
  const Number alpha(static_cast<T>(block.epilogue.alpha), static_cast<T>(block.epilogue.alpha_imag));
  const Number beta(static_cast<T>(block.epilogue.beta), static_cast<T>(block.epilogue.beta_imag));
  for (Index row = 0; row < block.rows; ++row) {
    for (Index column = 0; column < block.columns; ++column) {
      const void* a = advance(block.a, row * block.a_row_stride);
      const void* b = advance(block.b, column * block.b_column_stride);
      Number sum = 0;
      for (Index left = block.depth; left > 0; --left) {
        sum += times(*static_cast<const Number*>(a), *static_cast<const Number*>(b));
        a = advance(a, block.a_step_stride);
        b = advance(b, block.b_line_stride);
      }
      auto& c =
          *static_cast<Number*>(advance(block.c, row * block.c_row_stride + column * block.c_column_stride));
      if (alpha != T{1}) sum = times(alpha, sum);
      c = beta == T{0} ? sum : sum + (beta == T{1} ? c : times(beta, c));
    }
  }
}

template <class T>
constexpr ProductKernels kernels_for() {
  const auto with = [](Scheme scheme, BlockKernel multiply, BatchKernel repeat) {
    scheme.multiply = multiply;
    scheme.repeat = repeat;
    return scheme;
  };
  const auto in_place = [](const char* name, BatchKernel repeat) {
    return Scheme{.name = name, .repeat = repeat, .tile_columns = tiles<T>.tile_columns};
  };
  return {.tiles = with(tiles<T>, multiply_by_tiles<T>, repeat<multiply_by_tiles<T>>),
          .tiles_on_copy =
              with(unpacking(tiles<T>, copy_b<T>, sizeof(T)), multiply_by_tiles<T>, repeat_tiles_on_copy<T>),
          .backward_tiles = unpacking(tiles<T>, transpose_panels<T>, sizeof(T)),
          .small_tiles = in_place("small tiles", multiply_by_small_tiles<T>),
          .dots = with(dots<T>, multiply_by_dots<T>, repeat<multiply_by_dots<T>>),
          .dots_on_bf16 = with(dots<float>, dots_on_halves<BFloat16>, /*repeat=*/nullptr),
          .dots_on_f16 = with(dots<float>, dots_on_halves<Float16>, /*repeat=*/nullptr),
          .one_row = in_place("one_row", repeat<multiply_one_row<T>>),
          .thin_row = in_place("thin_row", repeat<multiply_thin_row<T>>),
          .transposed_row = in_place("transposed_row", repeat<multiply_transposed_row<T>>),
          .complex = in_place("complex", repeat<multiply_complex<T>>),
          .tiny = in_place("tiny", nullptr),
          .tiny_kernel = tiny_kernel<T>,
          .fold = fold<T>,
          .copy_to_panels = copy_to_panels<T>};
}

}  // namespace

constinit const ProductKernels f32_products = kernels_for<float>();
constinit const ProductKernels f64_products = kernels_for<double>();

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
