#pragma once

#include <cfenv>
#include <cstdint>
#include <exception>
#include <string_view>

#include "oarlock/oarlock.hpp"

// What every entry point shares: its context, and what it does where the library or an argument fails.

namespace oarlock::dropin {

using Index = std::int64_t;

/// Follows `MKL_Set_Num_Threads` and the thread variables of the libraries that this one stands in for.
const Context& context();
void set_threads(int threads);

/// Calls the program's `xerbla_`, or prints if it has none. `routine` is like "GEMM", without its type.
void report_bad_argument(DType dtype, std::string_view routine, int position);

/// Says why a call goes on in plain loops, the first few times.
void report_detour(const std::exception& error) noexcept;

/// A BLAS call cannot return an error. So where the library refuses, having written nothing, the caller
/// computes the result itself. Returns whether `body` ran.
template <class Body>
bool library_does(const Body& body) noexcept {
  try {
    body();
    return true;
  } catch (const std::exception& error) {
    report_detour(error);
    return false;
  }
}

/// For an operand that cannot be read, such as a null one. That is printed, and spoils the output with NaN,
/// rather than pass for a result.
void report_failure(const std::exception& error, const View& output = {}) noexcept;

template <class Body>
void guarded(const Body& body) noexcept {
  try {
    body();
  } catch (const std::exception& error) {
    report_failure(error);
  }
}

/// Runs `body(output)` on the view that `make_output()` gives. Making a view can throw too.
template <class MakeOutput, class Body>
void guarded(const MakeOutput& make_output, const Body& body) noexcept {
  guarded([&] {
    const View output = make_output();
    try {
      body(output);
    } catch (const std::exception& error) {
      report_failure(error, output);
    }
  });
}

/// Runs `body(a, b)`. BLAS libraries do not refuse an output that overlaps an input, so then it gets copies.
template <class Body>
void with_inputs_apart(const ConstView& a, const ConstView& b, const Body& body) {
  try {
    body(a, b);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::overlap) throw;
    body(Tensor::copy_of(a), Tensor::copy_of(b));
  }
}

void clear_unfounded(int flags, const ConstView& output);

/// NumPy warns of the floating-point flags that a product raises. Lanes of padding can raise them too, as in
/// 0·∞, so a new flag is kept only if the output bears it out.
template <class MakeOutput>
class HonestFlags {
 public:
  /// Only a flag makes it worth calling `output`.
  explicit HonestFlags(MakeOutput output) : output_(output), before_(raised()) {}
  ~HonestFlags() {
    if (const int fresh = raised() & ~before_; fresh != 0)
      library_does([&] { clear_unfounded(fresh, output_()); });
  }
  HonestFlags(const HonestFlags&) = delete;
  HonestFlags& operator=(const HonestFlags&) = delete;

 private:
  static int raised() {
#ifdef __x86_64__
    return static_cast<int>(__builtin_ia32_stmxcsr()) &
           (FE_INVALID | FE_OVERFLOW);  // Skips the slow x87 flags.
#else
    return std::fetestexcept(FE_INVALID | FE_OVERFLOW);
#endif
  }

  MakeOutput output_;
  int before_;
};

}  // namespace oarlock::dropin
