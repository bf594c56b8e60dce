#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>

#include "product_data.hpp"

namespace bench {
namespace {

using dnnl::memory;
using Type = memory::data_type;

struct Device {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
};

Device& device() {
  static Device one;
  return one;
}

memory matrices(void* data, Type type, Index count, Index rows, Index columns, bool transposed) {
  const Index row_stride = transposed ? 1 : columns;
  const Index column_stride = transposed ? rows : 1;
  const memory::desc layout =
      count == 1 ? memory::desc({rows, columns}, type, memory::dims{row_stride, column_stride})
                 : memory::desc({count, rows, columns}, type,
                                memory::dims{rows * columns, row_stride, column_stride});
  return {layout, device().engine, data};
}

/// A primitive with its arguments ready, called through the C API, which builds no map on each call.
struct Call {
  Call(dnnl::primitive prepared, const memory& a, const memory& b, const memory& c)
      : primitive(std::move(prepared)),
        operands{a, b, c},
        arguments{{DNNL_ARG_SRC, a.get()}, {DNNL_ARG_WEIGHTS, b.get()}, {DNNL_ARG_DST, c.get()}} {}

  void operator()() const { dnnl_primitive_execute(primitive.get(), stream, 3, arguments); }

  dnnl::primitive primitive;
  memory operands[3];
  dnnl_exec_arg_t arguments[3];
  dnnl_stream_t stream = device().stream.get();
};

Call matmul(const memory& a, const memory& b, const memory& c) {
  return {dnnl::matmul({device().engine, a.get_desc(), b.get_desc(), c.get_desc()}), a, b, c};
}

Trial prepare(const Case& wanted) try {
  if (wanted.word("type") == "f64") return {};
  const auto data = std::make_shared<ProductData>(wanted);
  const ProductData& d = *data;
  if (wanted.operation == "ragged") {
    std::vector<Call> calls;
    for (const auto& p : d.members) {
      calls.push_back(matmul(matrices(d.a<float>(p), Type::f32, 1, p.m, d.k, false),
                             matrices(d.b<float>(p), Type::f32, 1, d.k, p.n, d.tb),
                             matrices(d.c<float>(p), Type::f32, 1, p.m, p.n, false)));
    }
    return trial_of(data, {[calls] {
                      for (const Call& call : calls) call();
                    }});
  }

  const bool is_int8 = d.type == "int8";
  const Type floats = d.type == "bf16" ? Type::bf16 : Type::f32;
  const memory a = matrices(d.a<char>(), is_int8 ? Type::u8 : floats, d.count, d.m, d.k, d.ta);
  memory b = matrices(d.b<char>(), is_int8 ? Type::s8 : floats, d.count, d.k, d.n, d.tb);
  const memory c = matrices(d.c<char>(), is_int8 ? Type::s32 : Type::f32, d.count, d.m, d.n, false);
  if (wanted.operation != "packed") {
    std::vector<std::function<void()>> ways{matmul(a, b, c)};
    if (wanted.operation == "gemm" && d.type == "f32") {
      ways.emplace_back([&d] {
        dnnl_sgemm(d.ta ? 'T' : 'N', d.tb ? 'T' : 'N', d.m, d.n, d.k, 1, d.a<float>(), d.lda(), d.b<float>(),
                   d.ldb(), 0, d.c<float>(), d.n);
      });
    }
    return trial_of(data, ways);
  }

  const memory::desc any_layout({d.k, d.n}, b.get_desc().get_data_type(), memory::format_tag::any);
  const dnnl::matmul::primitive_desc chosen(device().engine, a.get_desc(), any_layout, c.get_desc());
  const dnnl::matmul primitive(chosen);
  std::vector<Call> calls;
  while (std::ssize(calls) < d.copies(static_cast<Index>(b.get_desc().get_size()))) {
    memory reordered(chosen.weights_desc(), device().engine);
    dnnl::reorder(b, reordered).execute(device().stream, b, reordered);
    calls.emplace_back(primitive, a, reordered, c);
  }
  return trial_of(data, {in_rotation(std::move(calls), [](const Call& call) { call(); })});
} catch (const dnnl::error& error) {
  if (error.status != dnnl_unimplemented) throw;
  return {};
}

const Operation operations[] = {
    {"packed", prepare}, {"gemm", prepare}, {"batch", prepare}, {"ragged", prepare}};

}  // namespace

std::string about() {
  return "oneDNN " + std::to_string(dnnl_version()->major) + "." + std::to_string(dnnl_version()->minor);
}

}  // namespace bench
