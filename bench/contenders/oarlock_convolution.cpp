#include "convolution_data.hpp"
#include "oarlock/oarlock.hpp"

namespace bench {
namespace {

using namespace oarlock;

View image(float* data, Index channels, Index height, Index width) {
  return View(data, DType::f32, {1, height, width, channels}).swap_axes(1, 3).swap_axes(2, 3);
}

Trial prepare(const Case& wanted) {
  const auto data = std::make_shared<ConvolutionData>(wanted);
  const ConvolutionData& d = *data;
  const std::map<std::string, Activation> activations{{"none", Activation::none},
                                                      {"relu", Activation::relu},
                                                      {"hardswish", Activation::hardswish},
                                                      {"gelu", Activation::gelu}};
  const ConstView values(d.weight(), DType::f32,
                         {d.outputs, d.inputs / d.groups, d.height.kernel, d.width.kernel});
  const auto weight = std::make_shared<PackedWeight>(pack_convolution(
      values, {.storage = storage_named(wanted.word("arithmetic", "f32")), .groups = d.groups}));
  const ConvolutionOptions options{.bias = ConstView(d.bias(), DType::f32, {d.outputs}),
                                   .activation = activations.at(d.activation),
                                   .arithmetic = arithmetic_named(wanted.word("arithmetic", "full")),
                                   .stride = {d.height.stride, d.width.stride},
                                   .padding = {d.height.padding, d.width.padding}};
  const View x = image(d.x(), d.inputs, d.height.input, d.width.input);
  const View y = image(d.y(), d.outputs, d.height.output(), d.width.output());
  return {{[=] { convolution(x, *weight, y, options); }}, [data] { return data->error(); }};
}

const Operation operation("convolution", prepare);

}  // namespace
}  // namespace bench
