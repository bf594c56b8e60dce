#include <complex>

#include "core/memory.hpp"
#include "kernels/product/dots.hpp"
#include "kernels/product/fold.hpp"
#include "kernels/product/kernels.hpp"
#include "kernels/product/one_row.hpp"
#include "kernels/product/panel_copy.hpp"
#include "kernels/product/repeat.hpp"
#include "kernels/product/tiling.hpp"
#include "kernels/product/tiny.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T>
void repeat_transposed_tiles(const Block& shape, const Repeats& repeats) {
  Block block = shape;
  block.b_line_stride = cache_line;
  block.b_panel_stride = block.depth * cache_line;
  const Scratch panels(round_up(block.columns * Index{sizeof(T)}, cache_line) * block.depth);
  for_each_member(block, repeats, [&]() OARLOCK_INLINE_LAMBDA {
    copy_to_panels<T>({block.depth, block.columns, std::exchange(block.b, panels.data()), dtype_of<T>,
                       shape.b_line_stride, shape.b_column_stride, panels.data(), cache_line,
                       block.b_panel_stride});
    multiply_by_tiles<T>(block);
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
  constexpr bool is_f32 = std::same_as<T, float>;
  return {.multiply = multiply_by_tiles<T>,
          .multiply_by_dots = multiply_by_dots<T>,
          .dots_on_bf16 = is_f32 ? dots_on_halves<BFloat16> : nullptr,
          .dots_on_f16 = is_f32 ? dots_on_halves<Float16> : nullptr,
          .fold = fold<T>,
          .copy_to_panels = copy_to_panels<T>,
          .repeat_tiles = repeat<multiply_by_tiles<T>>,
          .repeat_transposed_tiles = repeat_transposed_tiles<T>,
          .repeat_dots = repeat<multiply_by_dots<T>>,
          .repeat_one_row = repeat<multiply_one_row<T>>,
          .repeat_thin_row = repeat<multiply_thin_row<T>>,
          .repeat_transposed_row = repeat<multiply_transposed_row<T>>,
          .repeat_complex = repeat<multiply_complex<T>>,
          .tiny_kernel = tiny_kernel<T>};
}

}  // namespace

constinit const ProductKernels f32_products = kernels_for<float>();
constinit const ProductKernels f64_products = kernels_for<double>();

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
