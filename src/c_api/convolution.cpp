#include "oarlock/convolution.hpp"

#include "c_api/arguments.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

/// The numbers for the axes of an image of this rank. C++ refuses a rank that has too many or too few.
Dims for_axes(const int64_t* numbers, int rank) {
  if (numbers == nullptr) return {};
  return Dims(std::span(numbers, static_cast<std::size_t>(std::clamp(rank - 2, 0, 3))));
}

ConvolutionOptions convolution_options(const Arguments& take, const oarlock_convolution_options* theirs,
                                       int rank) {
  const oarlock_convolution_options read = take.options(theirs, OARLOCK_CONVOLUTION_OPTIONS_INIT);
  return {.scale = take.optional_view("the scale", read.scale),
          .bias = take.optional_view("the bias", read.bias),
          .activation = take.choice("activation", read.activation, last_activation),
          .arithmetic = take.arithmetic(read.arithmetic),
          .residual = take.optional_view("the residual", read.residual),
          .stride = for_axes(read.stride, rank),
          .dilation = for_axes(read.dilation, rank),
          .padding = for_axes(read.padding, rank),
          .end_padding = for_axes(read.end_padding, rank),
          .output_padding = for_axes(read.output_padding, rank)};
}

PoolOptions pool_options(const Arguments& take, const oarlock_pool_options* theirs, int rank) {
  const oarlock_pool_options read = take.options(take.given("options", theirs), OARLOCK_POOL_OPTIONS_INIT);
  return {.kernel = for_axes(read.kernel, rank),
          .stride = for_axes(read.stride, rank),
          .dilation = for_axes(read.dilation, rank),
          .padding = for_axes(read.padding, rank),
          .end_padding = for_axes(read.end_padding, rank),
          .ceil_mode = read.ceil_mode != 0,
          .counts_padding = read.counts_padding != 0};
}

oarlock_status convolve_in_c(const char* name, decltype(&convolution) function, const oarlock_view* x,
                             const oarlock_weight* weight, const oarlock_view* y,
                             const oarlock_convolution_options* options, const oarlock_context* context) {
  return guarded(name, [&](const Arguments& take) {
    const View input = take.view("x", x);
    function(input, take.given("the weight", weight)->value, take.output("y", y),
             convolution_options(take, options, input.rank()), on(context));
  });
}

oarlock_status pool_in_c(const char* name, decltype(&max_pool) function, const oarlock_view* x,
                         const oarlock_view* y, const oarlock_pool_options* options,
                         const oarlock_context* context) {
  return guarded(name, [&](const Arguments& take) {
    const View input = take.view("x", x);
    function(input, take.output("y", y), pool_options(take, options, input.rank()), on(context));
  });
}

}  // namespace

oarlock_status oarlock_pack_convolution(const oarlock_view* values,
                                        const oarlock_convolution_pack_options* options,
                                        const oarlock_context* context, oarlock_weight** weight) {
  return guarded("pack_convolution", [&](const Arguments& take) {
    oarlock_weight*& result = take.result("the result", weight);
    const oarlock_convolution_pack_options read =
        take.options(options, OARLOCK_CONVOLUTION_PACK_OPTIONS_INIT);
    result = new oarlock_weight{pack_convolution(
        take.view("values", values),
        {.storage = take.storage(read.storage), .groups = read.groups, .transposed = read.transposed != 0},
        on(context))};
  });
}

oarlock_status oarlock_unpacked_shape(const oarlock_weight* weight, int64_t* shape, size_t* rank) {
  return guarded("unpacked_shape", [&](const Arguments& take) {
    const Dims sizes = unpacked_shape(take.given("the weight", weight)->value);
    take.given("shape", shape);
    *take.given("rank", rank) = static_cast<size_t>(sizes.size());
    std::ranges::copy(sizes, shape);
  });
}

oarlock_status oarlock_convolution(const oarlock_view* x, const oarlock_weight* weight, const oarlock_view* y,
                                   const oarlock_convolution_options* options,
                                   const oarlock_context* context) {
  return convolve_in_c("convolution", convolution, x, weight, y, options, context);
}

oarlock_status oarlock_convolution_transposed(const oarlock_view* x, const oarlock_weight* weight,
                                              const oarlock_view* y,
                                              const oarlock_convolution_options* options,
                                              const oarlock_context* context) {
  return convolve_in_c("convolution_transposed", convolution_transposed, x, weight, y, options, context);
}

oarlock_status oarlock_convolution_shape(const int64_t* x_shape, size_t rank, const oarlock_weight* weight,
                                         const oarlock_convolution_options* options, int64_t* y_shape) {
  return guarded("convolution_shape", [&](const Arguments& take) {
    const Dims x(take.list("x_shape", x_shape, rank));
    std::ranges::copy(convolution_shape(x, take.given("the weight", weight)->value,
                                        convolution_options(take, options, x.size())),
                      take.given("y_shape", y_shape));
  });
}

oarlock_status oarlock_max_pool(const oarlock_view* x, const oarlock_view* y,
                                const oarlock_pool_options* options, const oarlock_context* context) {
  return pool_in_c("max_pool", max_pool, x, y, options, context);
}

oarlock_status oarlock_average_pool(const oarlock_view* x, const oarlock_view* y,
                                    const oarlock_pool_options* options, const oarlock_context* context) {
  return pool_in_c("average_pool", average_pool, x, y, options, context);
}

oarlock_status oarlock_pool_shape(const int64_t* x_shape, size_t rank, const oarlock_pool_options* options,
                                  int64_t* y_shape) {
  return guarded("pool_shape", [&](const Arguments& take) {
    const Dims x(take.list("x_shape", x_shape, rank));
    std::ranges::copy(pool_shape(x, pool_options(take, options, x.size())), take.given("y_shape", y_shape));
  });
}
