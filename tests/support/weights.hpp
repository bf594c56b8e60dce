#pragma once

#include "support/support.hpp"

namespace oarlock::test {

inline Tensor unpacked(const PackedWeight& weight, const Context& context = {}) {
  Tensor values(weight.dtype(), weight.shape());
  unpack(weight, values, context);
  return values;
}

inline Tensor rounded_to(DType dtype, const ConstView& values) {
  return tensor_of(DType::f32, values.shape(),
                   values_of(tensor_of(dtype, values.shape(), values_of(values))));
}

}  // namespace oarlock::test
