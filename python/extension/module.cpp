#include "bindings.hpp"

namespace oarlock::python {
namespace {

PyObject* exception_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::type_mismatch: return PyExc_TypeError;
    case ErrorCode::overflow: return PyExc_OverflowError;
    case ErrorCode::out_of_range: return PyExc_IndexError;
    case ErrorCode::out_of_memory: return PyExc_MemoryError;
    case ErrorCode::unsupported: return PyExc_NotImplementedError;
    case ErrorCode::unavailable:
    case ErrorCode::device: return PyExc_RuntimeError;
    case ErrorCode::io: return PyExc_OSError;
    default: return PyExc_ValueError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a path that is not UTF-8.
    const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
    if (message.is_valid()) PyErr_SetObject(exception_for(error.code()), message.ptr());
  }
}

}  // namespace
}  // namespace oarlock::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace oarlock::python;
  // Threads that are still running at exit hold objects, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  initialise_numpy();
  module.def(
      "as_array", [](nb::handle source) -> ArrayObject { return as_array(source); }, "source"_a.none());
  bind_devices(module);
  bind_settings(module);
  bind_weights(module);
  bind_products(module);
  bind_layers(module);
  bind_experts(module);
  bind_convolution(module);
  bind_rows(module);
  bind_attention(module);
  bind_torch(module);
  bind_vectors(module);
  bind_sparse(module);
  bind_linalg(module);
  bind_models(module);
}
