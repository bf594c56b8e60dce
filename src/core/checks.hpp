#pragma once

#include "core/dtypes.hpp"
#include "core/overlap.hpp"
#include "core/text.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// The refusals that operations share, worded alike. Each takes the operand's name as the caller knows it.
class Checks {
 public:
  explicit constexpr Checks(const char* operation) : operation_(operation) {}

  constexpr const char* operation() const { return operation_; }

  void given(const char* name, const ConstView& view) const {
    if (!view) fail(ErrorCode::invalid_argument, "{}: {} is not given", operation_, name);
  }

  void rank(const char* name, const ConstView& view, int expected) const {
    if (view.rank() != expected) {
      fail(ErrorCode::shape_mismatch, "{}: {} has shape {} but must be {}-D", operation_, name, view.shape(),
           expected);
    }
  }

  void rank_at_least(const char* name, const ConstView& view, int least) const {
    if (view.rank() < least) {
      fail(ErrorCode::shape_mismatch, "{}: {} has shape {} but must be at least {}-D", operation_, name,
           view.shape(), least);
    }
  }

  void shape(const char* name, const ConstView& view, const Dims& expected) const {
    given(name, view);
    if (view.shape() != expected) {
      fail(ErrorCode::shape_mismatch, "{}: {} has shape {} but must be {}", operation_, name, view.shape(),
           expected);
    }
  }

  void dtype(const char* name, const ConstView& view, DType expected) const {
    if (view.dtype() != expected) {
      fail(ErrorCode::type_mismatch, "{}: {} is {} but must be {}", operation_, name, view.dtype(), expected);
    }
  }

  void f32_or_f64(const char* name, const ConstView& view) const {
    if (!is_f32_or_f64(view.dtype())) {
      fail(ErrorCode::type_mismatch, "{}: {} is {} but must be f32 or f64", operation_, name, view.dtype());
    }
  }

  void place(const char* name, const ConstView& view, Place expected) const {
    if (view.place() != expected) {
      fail(ErrorCode::place_mismatch, "{}: {} is on {} but must be on {}", operation_, name, view.place(),
           expected);
    }
  }

  /// For operations that only the CPU has.
  void on_cpu(Place place) const {
    if (!place.is_cpu()) fail(ErrorCode::unsupported, "{}: not supported on {}", operation_, place);
  }

  /// Each element of an output has one position.
  void writable(const char* name, const ConstView& output) const {
    if (overlaps_itself(output)) {
      fail(ErrorCode::overlap, "{}: {} overlaps itself, with shape {} and strides {}", operation_, name,
           output.shape(), output.strides());
    }
  }

  /// An input is in the output's place and shares no element with it.
  void apart(const char* input_name, const ConstView& input, const char* output_name,
             const ConstView& output) const {
    place(input_name, input, output.place());
    if (overlap(input, output))
      fail(ErrorCode::overlap, "{}: {} overlaps {}", operation_, output_name, input_name);
  }

  /// An output is exactly an input, or apart from it. Either may be left out.
  void same_or_apart(const char* input_name, const ConstView& input, const char* output_name,
                     const ConstView& output) const {
    if (!input || !output) return;
    bool is_same =
        input.data() == output.data() && input.dtype() == output.dtype() && input.shape() == output.shape();
    for (int axis = 0; is_same && axis < input.rank(); ++axis)
      is_same = input.shape(axis) == 1 || input.stride(axis) == output.stride(axis);
    if (!is_same) apart(input_name, input, output_name, output);
  }

 private:
  const char* operation_;
};

}  // namespace oarlock
