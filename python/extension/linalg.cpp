#include "oarlock/linalg.hpp"

#include "bindings.hpp"
#include "oarlock/cuda.hpp"

namespace oarlock::python {
namespace {

using namespace linalg;
using Views = Call::Views;

[[noreturn]] void raise_linalg_error(nb::handle message) {
  PyErr_SetObject(nb::module_::import_("numpy.linalg").attr("LinAlgError").ptr(), message.ptr());
  throw nb::python_error();
}

double count_of_matrices(const Array& stack) {
  double count = 1;
  for (int axis = 0; axis + 2 < stack.rank; ++axis) count *= static_cast<double>(stack.shape[axis]);
  return count;
}

/// A `Call` on a stack of matrices. Its operands are the inputs, the results and last the statuses.
class Decomposition {
 public:
  /// `out` is None, an array for the one result, or a tuple with an array or None for each result.
  Decomposition(const char* name, nb::handle a, nb::handle out, std::string_view errors)
      : name_(name), call_(name), out_(out), raises_(!choice<bool>("errors", errors, error_modes)) {
    const Array& matrix = call_.input(a, 2);
    m = matrix.length_from_end(2);
    n = matrix.length_from_end(1);
    k = std::min(m, n);
    matrices_ = count_of_matrices(matrix);
    place_ = matrix.place;
    dtype = matrix.dtype;
    real = dtype == DType::c64 ? DType::f32 : dtype == DType::c128 ? DType::f64 : dtype;
    complex = real == DType::f32 ? DType::c64 : DType::c128;
  }

  void take_pivots(nb::handle pivots) { call_.input(pivots, 1); }

  void take_second_matrix(nb::handle b) { call_.input(b, 2); }

  /// Also declares the solution, as the first result.
  void take_right_hand_side(nb::handle b, bool factors_once = true) {
    const Array& sides = call_.input(b, 2);
    columns = sides.rank > 1 ? sides.length_from_end(1) : 1;
    if (factors_once) share_of_matrix_ = matrices_ / std::max({matrices_, count_of_matrices(sides), 1.0});
    result(dtype, sides.rank > 1 ? Dims{n, columns} : Dims{n});
  }

  void result(DType type, const Dims& shape) {
    nb::handle out = Py_None;
    if (results_ < outs_given())
      out = PyTuple_Check(out_.ptr()) ? PyTuple_GetItem(out_.ptr(), results_) : out_.ptr();
    call_.output(out, type, shape);
    ++results_;
  }

  /// Runs `kernel(views, status, context)` and returns the results. An iterative method has more `effort`.
  template <class Kernel>
  nb::list run(double effort, const Kernel& kernel) {
    if (!out_.is_none() && outs_given() != results_)
      throw nb::value_error(
          nb::str("{}: out holds {} but there are {} results").format(name_, outs_given(), results_).c_str());
    const int status = call_.operand_count();
    const nb::object statuses =
        place_.is_cpu() ? nb::none()
                        : array_over(lend_statuses(place_, Dims(call_.batch())), nb::none(), true);
    call_.output(statuses, DType::i32, {});
    const double elements =
        static_cast<double>(m) * (share_of_matrix_ * static_cast<double>(n) + static_cast<double>(columns));
    const auto attempt = [&](bool with_statuses) {
      call_.run({effort * (elements * static_cast<double>(k + 16) + 200)}, [&](Views views) {
        kernel(views, with_statuses ? views[status] : View(), current_context());
      });
    };
    try {
      attempt(!raises_);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::shape_mismatch) raise_linalg_error(nb::str(error.what()));
      if (error.code() != ErrorCode::numerical) throw;
      // Statuses would slow down tiny matrices, so they are asked for only once one has failed.
      attempt(true);
      raise_first_failure(call_.operand(status));
    }
    nb::list results;
    for (int position = status - results_; position < status; ++position)
      results.append(call_.result(position));
    return results;
  }

  std::int64_t m, n, k, columns = 0;
  DType dtype, real, complex;

 private:
  static constexpr auto error_modes = std::to_array<std::string_view>({"raise", "nan"});

  Py_ssize_t outs_given() const { return PyTuple_Check(out_.ptr()) ? PyTuple_Size(out_.ptr()) : 1; }

  /// The library's own message would give an index within one piece of the batch.
  void raise_first_failure(const Array& statuses) const {
    // Programs look for NumPy's words in these.
    constexpr std::array complaints{"", "Singular matrix", "Matrix is not positive definite",
                                    "Array must not contain infs or NaNs", "The iteration did not converge"};
    const bool is_here = statuses.place.is_cpu();
    const Tensor fetched = is_here ? Tensor() : transfer(statuses.view(), Place::cpu(), current_context());
    std::int64_t count = 1;
    for (const std::int64_t length : statuses.sizes()) count *= length;
    const std::span all(static_cast<const Status*>(is_here ? statuses.data : fetched.data()), count);
    const auto failure = std::ranges::find_if(all, [](Status status) { return status != Status::ok; });
    if (failure == all.end()) return;

    const nb::str message = nb::str("{}: {}").format(name_, complaints[static_cast<std::size_t>(*failure)]);
    if (statuses.rank == 0) raise_linalg_error(message);
    std::vector<std::int64_t> index(statuses.rank);
    std::int64_t position = failure - all.begin();
    for (int axis = statuses.rank - 1; axis >= 0; position /= statuses.shape[axis--])
      index[axis] = position % statuses.shape[axis];
    raise_linalg_error(nb::str("{} at index {}").format(message, index));
  }

  const char* name_;
  Call call_;
  nb::handle out_;
  bool raises_;
  int results_ = 0;
  Place place_;
  double matrices_;
  /// Systems that share a matrix share the work of factoring it.
  double share_of_matrix_ = 1;
};

constexpr double direct = 8;
constexpr double iterative = 200;

Triangle triangle(bool upper) { return upper ? Triangle::upper : Triangle::lower; }

ArrayList run_lu_factor(nb::handle a, nb::handle out, std::string_view errors) {
  Decomposition call("lu_factor", a, out, errors);
  call.result(call.dtype, {call.m, call.n});
  call.result(DType::i32, {call.k});
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    lu_factor(v[0], v[1], v[2], {status}, context);
  });
}

ArrayList run_lu_solve(nb::handle factors, nb::handle pivots, nb::handle b, nb::handle out,
                       std::string_view errors) {
  Decomposition call("lu_solve", factors, out, errors);
  call.take_pivots(pivots);
  call.take_right_hand_side(b);
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    lu_solve(v[0], v[1], v[2], v[3], {status}, context);
  });
}

ArrayList run_lu_inv(nb::handle factors, nb::handle pivots, nb::handle out, std::string_view errors) {
  Decomposition call("lu_inv", factors, out, errors);
  call.take_pivots(pivots);
  call.result(call.dtype, {call.m, call.n});
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    lu_inv(v[0], v[1], v[2], {status}, context);
  });
}

ArrayList run_solve(nb::handle a, nb::handle b, nb::handle out, std::string_view errors) {
  Decomposition call("solve", a, out, errors);
  call.take_right_hand_side(b);
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    solve(v[0], v[1], v[2], {status}, context);
  });
}

ArrayList run_inv(nb::handle a, nb::handle out, std::string_view errors) {
  Decomposition call("inv", a, out, errors);
  call.result(call.dtype, {call.m, call.n});
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    inv(v[0], v[1], {status}, context);
  });
}

ArrayList run_det(nb::handle a, nb::handle out, std::string_view errors) {
  Decomposition call("det", a, out, errors);
  call.result(call.dtype, {});
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    det(v[0], v[1], {status}, context);
  });
}

ArrayList run_slogdet(nb::handle a, nb::handle out, std::string_view errors) {
  Decomposition call("slogdet", a, out, errors);
  call.result(call.dtype, {});
  call.result(call.real, {});
  return call.run(direct, [](Views v, const View& status, const Context& context) {
    slogdet(v[0], v[1], v[2], {status}, context);
  });
}

ArrayList run_cholesky(nb::handle a, bool upper, nb::handle out, std::string_view errors) {
  Decomposition call("cholesky", a, out, errors);
  call.result(call.dtype, {call.m, call.n});
  return call.run(direct, [&](Views v, const View& status, const Context& context) {
    cholesky(v[0], v[1], {triangle(upper), status}, context);
  });
}

ArrayList run_cholesky_solve(nb::handle factor, nb::handle b, bool upper, nb::handle out,
                             std::string_view errors) {
  Decomposition call("cholesky_solve", factor, out, errors);
  call.take_right_hand_side(b);
  return call.run(direct, [&](Views v, const View& status, const Context& context) {
    cholesky_solve(v[0], v[1], v[2], {triangle(upper), status}, context);
  });
}

ArrayList run_solve_triangular(nb::handle a, nb::handle b, bool upper, bool unit_diagonal,
                               std::string_view trans_name, nb::handle out, std::string_view errors) {
  const auto trans = choice<Trans>("trans", trans_name, std::to_array<std::string_view>({"N", "T", "C"}));
  Decomposition call("solve_triangular", a, out, errors);
  call.take_right_hand_side(b);
  return call.run(direct, [&](Views v, const View& status, const Context& context) {
    solve_triangular(v[0], v[1], v[2], {triangle(upper), unit_diagonal, status, trans}, context);
  });
}

ArrayList run_qr(nb::handle a, bool full, bool with_q, nb::handle out, std::string_view errors) {
  Decomposition call("qr", a, out, errors);
  const std::int64_t inner = full ? call.m : call.k;
  if (with_q) call.result(call.dtype, {call.m, inner});
  call.result(call.dtype, {inner, call.n});
  return call.run(4 * direct, [&](Views v, const View& status, const Context& context) {
    qr(v[0], with_q ? v[1] : View(), v[with_q ? 2 : 1], {full, status}, context);
  });
}

ArrayList run_eigh(nb::handle a, bool upper, bool with_vectors, nb::handle out, std::string_view errors) {
  Decomposition call(with_vectors ? "eigh" : "eigvalsh", a, out, errors);
  call.result(call.real, {call.m});
  if (with_vectors) call.result(call.dtype, {call.m, call.n});
  return call.run(iterative, [&](Views v, const View& status, const Context& context) {
    const TriangleOptions options{triangle(upper), status};
    with_vectors ? eigh(v[0], v[1], v[2], options, context) : eigvalsh(v[0], v[1], options, context);
  });
}

ArrayList run_generalized_eigh(nb::handle a, nb::handle b, bool upper, bool with_vectors, nb::handle out,
                               std::string_view errors) {
  Decomposition call(with_vectors ? "eigh" : "eigvalsh", a, out, errors);
  call.take_second_matrix(b);
  call.result(call.real, {call.m});
  if (with_vectors) call.result(call.dtype, {call.m, call.n});
  return call.run(iterative, [&](Views v, const View& status, const Context& context) {
    generalized_eigh(v[0], v[1], v[2], with_vectors ? v[3] : View(), {triangle(upper), status}, context);
  });
}

ArrayList run_eig(nb::handle a, bool with_vectors, nb::handle out, std::string_view errors) {
  Decomposition call(with_vectors ? "eig" : "eigvals", a, out, errors);
  call.result(call.complex, {call.m});
  if (with_vectors) call.result(call.complex, {call.m, call.n});
  return call.run(4 * iterative, [&](Views v, const View& status, const Context& context) {
    with_vectors ? eig(v[0], v[1], v[2], View(), {status}, context) : eigvals(v[0], v[1], {status}, context);
  });
}

ArrayList run_svd(nb::handle a, bool full, nb::handle out, std::string_view errors) {
  Decomposition call("svd", a, out, errors);
  call.result(call.dtype, {call.m, full ? call.m : call.k});
  call.result(call.real, {call.k});
  call.result(call.dtype, {full ? call.n : call.k, call.n});
  return call.run(iterative, [&](Views v, const View& status, const Context& context) {
    svd(v[0], v[1], v[2], v[3], {full, status}, context);
  });
}

ArrayList run_svdvals(nb::handle a, nb::handle out, std::string_view errors) {
  Decomposition call("svdvals", a, out, errors);
  call.result(call.real, {call.k});
  return call.run(iterative, [](Views v, const View& status, const Context& context) {
    svdvals(v[0], v[1], {status}, context);
  });
}

ArrayList run_pinv(nb::handle a, std::optional<double> rcond, nb::handle out, std::string_view errors) {
  Decomposition call("pinv", a, out, errors);
  call.result(call.dtype, {call.n, call.m});
  return call.run(iterative, [&](Views v, const View& status, const Context& context) {
    pinv(v[0], v[1], {rcond, status}, context);
  });
}

ArrayList run_lstsq(nb::handle a, nb::handle b, std::optional<double> rcond, std::string_view driver_name,
                    nb::handle out, std::string_view errors) {
  using enum LstsqDriver;
  constexpr auto drivers = std::to_array<std::string_view>({"gelsd", "gelss", "gelsy", "gels"});
  const auto driver = choice<LstsqDriver>("driver", driver_name, drivers);
  Decomposition call("lstsq", a, out, errors);
  call.take_right_hand_side(b, /*factors_once=*/false);
  call.result(call.real, {call.m > call.n && driver != gelsy ? call.columns : 0});
  call.result(DType::i32, driver == gels ? Dims{0} : Dims{});
  call.result(call.real, {driver == gelsd || driver == gelss ? call.k : 0});
  return call.run(2 * iterative, [&](Views v, const View& status, const Context& context) {
    lstsq(v[0], v[1], v[2], v[3], v[4], v[5], {rcond, driver, status}, context);
  });
}

ArrayList run_expm(nb::handle a, nb::handle out, std::string_view errors) {
  Decomposition call("expm", a, out, errors);
  call.result(call.dtype, {call.m, call.n});
  return call.run(8 * direct, [](Views v, const View& status, const Context& context) {
    expm(v[0], v[1], {status}, context);
  });
}

}  // namespace

void bind_linalg(nb::module_& module) {
  define(module, "lu_factor", &run_lu_factor, "a", "out", "errors");
  define(module, "lu_solve", &run_lu_solve, "factors", "pivots", "b", "out", "errors");
  define(module, "lu_inv", &run_lu_inv, "factors", "pivots", "out", "errors");
  define(module, "solve", &run_solve, "a", "b", "out", "errors");
  define(module, "inv", &run_inv, "a", "out", "errors");
  define(module, "det", &run_det, "a", "out", "errors");
  define(module, "slogdet", &run_slogdet, "a", "out", "errors");
  define(module, "cholesky", &run_cholesky, "a", "upper", "out", "errors");
  define(module, "cholesky_solve", &run_cholesky_solve, "factor", "b", "upper", "out", "errors");
  define(module, "solve_triangular", &run_solve_triangular, "a", "b", "upper", "unit_diagonal", "trans",
         "out", "errors");
  define(module, "qr", &run_qr, "a", "full", "with_q", "out", "errors");
  define(module, "eigh", &run_eigh, "a", "upper", "with_vectors", "out", "errors");
  define(module, "generalized_eigh", &run_generalized_eigh, "a", "b", "upper", "with_vectors", "out",
         "errors");
  define(module, "eig", &run_eig, "a", "with_vectors", "out", "errors");
  define(module, "svd", &run_svd, "a", "full", "out", "errors");
  define(module, "svdvals", &run_svdvals, "a", "out", "errors");
  define(module, "pinv", &run_pinv, "a", "rcond", "out", "errors");
  define(module, "lstsq", &run_lstsq, "a", "b", "rcond", "driver", "out", "errors");
  define(module, "expm", &run_expm, "a", "out", "errors");
}

}  // namespace oarlock::python
