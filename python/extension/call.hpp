#pragma once

#include <array>
#include <optional>
#include <span>

#include "array.hpp"
#include "oarlock/interrupt.hpp"

namespace oarlock::python {

/// Takes the GIL for a moment, and throws what a pending signal raises. Only the main thread has signals.
void stop_if_interrupted();

/// Releases the GIL and lets Ctrl-C stop the library, unless the work would be over sooner than the GIL could
/// change hands.
class Unlocked {
 public:
  explicit Unlocked(double work = 1e9) {
    if (work <= 5e4) return;
    interruptible_.emplace(stop_if_interrupted);
    released_.emplace();
  }

 private:
  std::optional<Interruptible> interruptible_;  // It outlives the release, as it may hold a Python exception.
  std::optional<nb::gil_scoped_release> released_;
};

/// One call of the library, with NumPy's rules for a generalised ufunc. Each operand has some core axes; the
/// axes before those are a batch, and broadcast.
class Call {
 public:
  using Views = std::span<const View>;

  struct Cost {
    /// About how many floating-point operations one item of the batch is worth.
    double work;
    /// For a product, how few items run well together. Its bits can depend on how the batch is cut, so its
    /// pieces are the same for any number of threads.
    std::optional<std::int64_t> least_items = {};
  };

  /// The outputs are in the place of the first input, or in `place` if there is none.
  explicit Call(const char* operation, Place place = {}) : operation_(operation), place_(place) {}

  /// Inputs come before outputs. One with fewer axes than `core_rank` is left for the library to refuse.
  const Array& input(nb::handle source, int core_rank = numpy_max_rank);
  /// An operand that is not given, and so is an empty `View`.
  void absent() { operands_[count_++].core_rank = not_given; }
  /// An input with no batch axes, which may be None.
  void optional_input(nb::handle source) { source.is_none() ? absent() : static_cast<void>(input(source)); }
  /// Lets the batch grow to the shape of `out`, which may also be exactly one of the inputs.
  void elementwise_output(nb::handle out, DType dtype, bool is_read = false);
  /// Writes to `out`, or to a new array if that is None. It goes through a temporary array if `out` overlaps
  /// another operand or has another type. If `is_read`, its old values take part.
  void output(nb::handle out, DType dtype, const Dims& core_shape, bool is_read = false);

  Shape batch() const { return {batch_.data(), static_cast<std::size_t>(batch_rank_)}; }
  const Array& operand(int position) const { return operands_[position].array; }
  int operand_count() const { return count_; }

  /// Calls `kernel(views)` without the GIL: once, or on pieces of a batch that is long or has too many axes.
  template <class Kernel>
  void run(const Cost& cost, const Kernel& kernel) {
    run_erased(cost, {&kernel,
                      [](const void* erased, Views views) { (*static_cast<const Kernel*>(erased))(views); }});
  }

  /// The same for work that has no batch and is long enough to release the GIL for.
  template <class Kernel>
  void run(const Kernel& kernel) {
    run({.work = 1e9}, kernel);
  }

  /// The operand at this position, which is an output, as the caller should get it.
  nb::object result(int position);
  nb::object result() { return result(count_ - 1); }

 private:
  static constexpr int most_operands = 7;
  static constexpr int not_given = -1;

  struct Operand {
    Array array;
    int core_rank;
    nb::handle out;          // As the caller gave it.
    nb::object destination;  // Set if `array` is a temporary.
  };
  struct ErasedKernel {
    const void* kernel;
    void (*call)(const void*, Views);
  };
  class Splitter;

  void widen_batch(Shape shape);
  void add_output(nb::handle out, const nb::object& target, DType dtype, const Dims& core_shape, bool is_read,
                  bool is_elementwise);
  nb::object target_of(nb::handle out) const;
  double items() const;
  bool is_split(const Cost& cost) const;
  void run_erased(const Cost& cost, ErasedKernel kernel);

  const char* operation_;
  Place place_;
  int count_ = 0;
  int batch_rank_ = 0;
  std::array<std::int64_t, numpy_max_rank> batch_;
  std::array<Operand, most_operands> operands_;
};

}  // namespace oarlock::python
