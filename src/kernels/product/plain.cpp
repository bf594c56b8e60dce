#include "kernels/product/dots.hpp"
#include "kernels/product/kernels.hpp"
#include "kernels/product/one_row.hpp"
#include "kernels/product/panel_copy.hpp"
#include "kernels/product/tiling.hpp"
#include "kernels/product/tiny.hpp"

namespace oarlock::kernels::OARLOCK_ISA {
namespace {

template <class T>
constexpr ProductKernels kernels_for() {
  using Format = PlainFormat<T>;
  return {.lanes = lanes<T>,
          .tile_rows = Format::usual_rows,
          .tile_columns = Format::vectors_for(Format::usual_rows) * lanes<T>,
          .tall_tile_columns =
              Format::vectors_for(lanes<T> == panel_columns<T> ? Format::max_rows : Format::usual_rows) *
              lanes<T>,
          .multiply = multiply_by_tiles<T>,
          .multiply_one_row = multiply_one_row<T>,
          .multiply_by_dots = multiply_by_dots<T>,
          .multiply_tiny = multiply_tiny<T>,
          .tiny_depth = tiny_depth,
          .copy_to_panels = copy_to_panels<T>};
}

}  // namespace

constinit const ProductKernels f32_products = kernels_for<float>();
constinit const ProductKernels f64_products = kernels_for<double>();

}  // namespace oarlock::kernels::OARLOCK_ISA
