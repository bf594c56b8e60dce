#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "call.hpp"
#include "oarlock/activation.hpp"
#include "oarlock/error.hpp"

// `oarlock._core` takes arrays of the right types, and the Python modules do the rest. They pass arguments by
// position, which is faster. The build makes `_core.pyi` from the names and types given here.

namespace oarlock::python {

using namespace nb::literals;

// These only name a type in the stub. Nothing is checked against them.
struct NumpyArray : nb::object {
  static constexpr auto Name = nb::detail::const_name("numpy.typing.NDArray[typing.Any]");
};
struct NumpyDType : nb::object {
  static constexpr auto Name = nb::detail::const_name("numpy.dtype[typing.Any]");
};

using ArrayObject = nb::typed<nb::object, NumpyArray>;
using ArrayList = nb::typed<nb::list, NumpyArray>;
using ArrayPair = nb::typed<nb::tuple, NumpyArray, NumpyArray>;
using DTypeObject = nb::typed<nb::object, NumpyDType>;
using DTypeHandle = nb::typed<nb::handle, NumpyDType>;
using AnyList = nb::typed<nb::list, nb::any>;
using DictByName = nb::typed<nb::dict, nb::str, nb::any>;

/// The enumerator at the position of `value` among `names`.
template <class Enum, std::size_t Count>
Enum choice(const char* argument, std::string_view value, const std::array<std::string_view, Count>& names) {
  if (const auto* found = std::ranges::find(names, value); found != names.end())
    return static_cast<Enum>(found - names.begin());
  std::string message = std::string(argument) + " is '" + std::string(value) + "' but must be one of";
  for (const std::string_view name : names) message.append(" '").append(name).append("'");
  throw Error(ErrorCode::invalid_argument, message);
}

inline Activation activation_named(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>(
      {"none", "relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "relu6", "hardswish"});
  return choice<Activation>("activation", name, names);
}

using oarlock::name_of;

/// "cpu", or "cuda:0".
inline std::string name_of(Place place) {
  return place.is_cpu() ? "cpu" : "cuda:" + std::to_string(place.device);
}

template <class Argument>
auto described(const char* name) {
  if constexpr (std::is_same_v<Argument, nb::handle> ||
                requires(Argument optional) { optional.has_value(); }) {
    return nb::arg(name).none();
  } else {
    return nb::arg(name);
  }
}

/// Binds a function and names its arguments. Its handles may be None, which nanobind otherwise refuses.
template <class Result, class... Arguments, class... Names>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...), Names... names) {
  module.def(name, function, described<Arguments>(names)...);
}

void bind_attention(nb::module_& module);
void bind_convolution(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_experts(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_models(nb::module_& module);
void bind_products(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_settings(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_vectors(nb::module_& module);
void bind_weights(nb::module_& module);

}  // namespace oarlock::python
