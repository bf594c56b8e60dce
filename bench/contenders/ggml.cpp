// ggml's product as llama.cpp runs it, on the weight type that `file_type` or else the argument names.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <cstring>

#include "ggml_weights.hpp"

namespace bench {
namespace {

/// Plain memory, and the kinds in which ggml repacks a weight for this CPU.
std::vector<ggml_backend_buffer_type_t> buffer_types() {
  const auto extras = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
  std::vector types{ggml_backend_cpu_buffer_type()};
  for (auto* extra = extras(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0)); *extra != nullptr; ++extra)
    types.push_back(*extra);
  return types;
}

/// A planned graph of one product, which goes through the copies of its weight in turn.
class Layer {
 public:
  Layer(const ProductData& d, ggml_type type, const std::vector<char>& quantized,
        ggml_backend_buffer_type_t buffer_type)
      : context_(ggml_init({.mem_size = std::size_t{1} << 20, .mem_buffer = nullptr, .no_alloc = true}),
                 ggml_free),
        weight_(ggml_new_tensor_2d(context_.get(), type, d.k, d.n)) {
    const std::size_t size = ggml_backend_buft_get_alloc_size(buffer_type, weight_);
    stride_ = GGML_PAD(size, 64);
    copies_ = d.copies(static_cast<Index>(size));
    buffer_ = {ggml_backend_buft_alloc_buffer(buffer_type, stride_ * copies_), ggml_backend_buffer_free};
    first_ = static_cast<char*>(ggml_backend_buffer_get_base(buffer_.get()));
    ggml_backend_tensor_alloc(buffer_.get(), weight_, first_);

    ggml_tensor* x = ggml_new_tensor_2d(context_.get(), GGML_TYPE_F32, d.k, d.m);
    ggml_tensor* y = ggml_mul_mat(context_.get(), weight_, x);
    x->data = d.a<float>();
    y->data = d.c<float>();
    if (!ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0), y)) return;

    ggml_backend_tensor_set(weight_, quantized.data(), 0, ggml_nbytes(weight_));
    for (std::size_t copy = 1; copy < copies_; ++copy) std::memcpy(first_ + copy * stride_, first_, size);
    graph_ = ggml_new_graph_custom(context_.get(), 4, false);
    ggml_build_forward_expand(graph_, y);
    static ggml_threadpool* const pool = [] {
      ggml_threadpool_params parameters = ggml_threadpool_params_default(threads());
      return ggml_threadpool_new(&parameters);
    }();
    plan_ = ggml_graph_plan(graph_, threads(), pool);
    work_ = allocate(static_cast<Index>(plan_.work_size));
    plan_.work_data = static_cast<std::uint8_t*>(work_.get());
  }

  bool is_supported() const { return graph_ != nullptr; }

  void run() {
    weight_->data = first_ + runs_++ % copies_ * stride_;
    ggml_graph_compute(graph_, &plan_);
  }

 private:
  std::shared_ptr<ggml_context> context_;
  std::shared_ptr<ggml_backend_buffer> buffer_;
  std::shared_ptr<void> work_;
  ggml_tensor* weight_;
  ggml_cgraph* graph_ = nullptr;
  ggml_cplan plan_{};
  char* first_;
  std::size_t stride_, copies_, runs_ = 0;
};

Trial packed(const Case& wanted) {
  const ggml_type type = ggml_type_named(wanted.word("file_type", argument()));
  if (wanted.number("k") % ggml_blck_size(type) != 0) return {};
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const auto data = std::make_shared<ProductData>(wanted);
  const std::vector<char> quantized = quantize_weight(*data, type);
  std::vector<std::function<void()>> ways;
  for (auto* buffer_type : buffer_types()) {
    if (const auto layer = std::make_shared<Layer>(*data, type, quantized, buffer_type);
        layer->is_supported())
      ways.emplace_back([layer] { layer->run(); });
  }
  return trial_of(data, ways);
}

const Operation operation("packed", packed);

}  // namespace

std::string about() {
  return "ggml " + std::string(ggml_version()) + " " + argument() +
         (ggml_cpu_has_avx512() != 0 ? ", AVX-512"
          : ggml_cpu_has_avx2() != 0 ? ", AVX2"
                                     : "");
}

}  // namespace bench
