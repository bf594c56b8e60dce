// oneDNN on the layouts that it chooses, and on its blocked ones. Moving data into them is not timed.

#include <oneapi/dnnl/dnnl.hpp>

#include "convolution_data.hpp"

namespace bench {
namespace {

using dnnl::memory;
using Layout = memory::format_tag;

class Convolution {
 public:
  /// It is empty if oneDNN has nothing for these layouts.
  Convolution(const ConvolutionData& d, Layout of_x, Layout of_y) {
    const auto floats = [](const memory::dims& shape, Layout layout) {
      return memory::desc(shape, memory::data_type::f32, layout);
    };
    const memory::dims x{1, d.inputs, d.height.input, d.width.input};
    const memory::dims y{1, d.outputs, d.height.output(), d.width.output()};
    memory::dims weight{d.outputs / d.groups, d.inputs / d.groups, d.height.kernel, d.width.kernel};
    if (d.groups > 1) weight.insert(weight.begin(), d.groups);
    const memory::dims padding{d.height.padding, d.width.padding};
    const dnnl::convolution_forward::primitive_desc chosen(
        engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto, floats(x, of_x),
        floats(weight, Layout::any), floats({d.outputs}, Layout::a), floats(y, of_y),
        {d.height.stride, d.width.stride}, padding, padding, fused(d.activation), /*allow_empty=*/true);
    if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref")) return;
    primitive_ = dnnl::convolution_forward(chosen);
    operands_ = {moved({floats(x, Layout::nhwc), engine_, d.x()}, {chosen.src_desc(), engine_}),
                 moved({floats(weight, d.groups > 1 ? Layout::goihw : Layout::oihw), engine_, d.weight()},
                       {chosen.weights_desc(), engine_}),
                 {chosen.bias_desc(), engine_, d.bias()},
                 {chosen.dst_desc(), engine_},
                 {chosen.scratchpad_desc(), engine_}};
    for (const int role : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD})
      arguments_.push_back({role, operands_[arguments_.size()].get()});
    result_ = {floats(y, Layout::nhwc), engine_, d.y()};
  }

  bool is_empty() const { return arguments_.empty(); }
  void run() const {
    dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                           arguments_.data());
  }
  void fetch_result() { moved(operands_[3], result_); }

 private:
  static dnnl::primitive_attr fused(const std::string& activation) {
    dnnl::post_ops steps;
    if (activation == "relu") steps.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    if (activation == "gelu") steps.append_eltwise(dnnl::algorithm::eltwise_gelu_erf, 0, 0);
    if (activation == "hardswish") steps.append_eltwise(dnnl::algorithm::eltwise_hardswish, 1.0F / 6, 0.5F);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(steps);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return attributes;
  }

  memory moved(memory from, memory to) {
    dnnl::reorder(from, to).execute(stream_, from, to);
    return to;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive primitive_;
  std::vector<memory> operands_;
  std::vector<dnnl_exec_arg_t> arguments_;
  memory result_;
};

Trial prepare(const Case& wanted) {
  const auto data = std::make_shared<ConvolutionData>(wanted);
  const auto last_run = std::make_shared<Convolution*>();
  Trial trial{.error = [data, last_run] {
    (*last_run)->fetch_result();
    return data->error();
  }};
  const bool has_few_inputs = data->inputs < 4;
  for (const Layout layout : {Layout::any, Layout::nChw16c, Layout::nChw8c}) {
    const auto way = std::make_shared<Convolution>(
        *data, has_few_inputs && layout != Layout::any ? Layout::nchw : layout, layout);
    if (!way->is_empty()) trial.ways.emplace_back([way, last_run] { (*last_run = way.get())->run(); });
  }
  return trial;
}

const Operation operation("convolution", prepare);

}  // namespace
}  // namespace bench
