#include "core/shapes.hpp"

#include "core/text.hpp"

namespace oarlock {

Index element_count(const Dims& shape) {
  Index count = 1;
  for (const Index length : shape) {
    if (length < 0) fail(ErrorCode::invalid_argument, "shape {} has a negative size", shape);
    if (__builtin_mul_overflow(count, length, &count)) {
      fail(ErrorCode::overflow, "the size of shape {} overflows 64 bits", shape);
    }
  }
  return count;
}

Index checked_product(const char* operation, Index a, Index b) {
  Index product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorCode::overflow, "{}: a size of {} times {} overflows 64 bits", operation, a, b);
  }
  return product;
}

Dims without_axis(const Dims& dims, int axis) {
  Dims result;
  for (int kept = 0; kept < dims.size(); ++kept) {
    if (kept != axis) result.push_back(dims[kept]);
  }
  return result;
}

Dims without_last(const Dims& dims, int count) {
  Dims result;
  for (int axis = 0; axis + count < dims.size(); ++axis) result.push_back(dims[axis]);
  return result;
}

Dims broadcast_shapes(const char* operation, const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    Index& length = result[result.size() - shorter.size() + axis];
    if (length == 1) length = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != length) {
      fail(ErrorCode::shape_mismatch, "{}: batch axes {} and {} do not broadcast", operation, a, b);
    }
  }
  return result;
}

Dims broadcast_strides(const char* operation, const char* name, const Dims& shape, const Dims& strides,
                       const Dims& target) {
  const int added = target.size() - shape.size();
  bool fits = added >= 0;
  Dims result = target;
  for (int axis = 0; fits && axis < target.size(); ++axis) {
    const bool repeats = axis < added || shape[axis - added] == 1;
    fits = repeats || shape[axis - added] == target[axis];
    result[axis] = repeats ? 0 : strides[axis - added];
  }
  if (!fits) {
    fail(ErrorCode::shape_mismatch, "{}: {} has shape {}, which does not broadcast to {}", operation, name,
         shape, target);
  }
  return result;
}

}  // namespace oarlock
