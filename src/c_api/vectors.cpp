#include "c_api/arguments.hpp"
#include "oarlock/vector.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

oarlock_status oarlock_fill(double value, const oarlock_view* y, const oarlock_context* context) {
  return guarded("fill",
                 [&](const Arguments& take) { oarlock::fill(value, take.output("y", y), on(context)); });
}

oarlock_status oarlock_axpy(double alpha, const oarlock_view* x, const oarlock_view* y,
                            const oarlock_context* context) {
  return guarded("axpy", [&](const Arguments& take) {
    axpy(alpha, take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_scale(double alpha, const oarlock_view* x, const oarlock_view* y,
                             const oarlock_context* context) {
  return guarded("scale", [&](const Arguments& take) {
    scale(alpha, take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_add(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                           const oarlock_context* context) {
  return guarded("add", [&](const Arguments& take) {
    oarlock::add(take.view("a", a), take.view("b", b), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_sub(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                           const oarlock_context* context) {
  return guarded("sub", [&](const Arguments& take) {
    oarlock::sub(take.view("a", a), take.view("b", b), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_mul(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                           const oarlock_context* context) {
  return guarded("mul", [&](const Arguments& take) {
    oarlock::mul(take.view("a", a), take.view("b", b), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_div(const oarlock_view* a, const oarlock_view* b, const oarlock_view* y,
                           const oarlock_context* context) {
  return guarded("div", [&](const Arguments& take) {
    oarlock::div(take.view("a", a), take.view("b", b), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_copy(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context) {
  return guarded("copy", [&](const Arguments& take) {
    oarlock::copy(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_square(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context) {
  return guarded("square", [&](const Arguments& take) {
    oarlock::square(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_reciprocal(const oarlock_view* x, const oarlock_view* y,
                                  const oarlock_context* context) {
  return guarded("reciprocal", [&](const Arguments& take) {
    oarlock::reciprocal(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_exp(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context) {
  return guarded("exp", [&](const Arguments& take) {
    oarlock::exp(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_log(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context) {
  return guarded("log", [&](const Arguments& take) {
    oarlock::log(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_sqrt(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context) {
  return guarded("sqrt", [&](const Arguments& take) {
    oarlock::sqrt(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_erf(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context) {
  return guarded("erf", [&](const Arguments& take) {
    oarlock::erf(take.view("x", x), take.output("y", y), on(context));
  });
}

oarlock_status oarlock_pow(const oarlock_view* x, double exponent, const oarlock_view* y,
                           const oarlock_context* context) {
  return guarded("pow", [&](const Arguments& take) {
    oarlock::pow(take.view("x", x), exponent, take.output("y", y), on(context));
  });
}

oarlock_status oarlock_activate(int32_t activation, const oarlock_view* x, const oarlock_view* y,
                                const oarlock_context* context) {
  return guarded("activate", [&](const Arguments& take) {
    activate(take.choice("activation", activation, last_activation), take.view("x", x), take.output("y", y),
             on(context));
  });
}

oarlock_status oarlock_dot(const oarlock_view* x, const oarlock_view* y, const oarlock_context* context,
                           double* result) {
  return guarded("dot", [&](const Arguments& take) {
    *take.given("result", result) = dot(take.view("x", x), take.view("y", y), on(context));
  });
}

oarlock_status oarlock_asum(const oarlock_view* x, const oarlock_context* context, double* result) {
  return guarded("asum", [&](const Arguments& take) {
    *take.given("result", result) = asum(take.view("x", x), on(context));
  });
}

oarlock_status oarlock_iamax(const oarlock_view* x, const oarlock_context* context, int64_t* result) {
  return guarded("iamax", [&](const Arguments& take) {
    *take.given("result", result) = iamax(take.view("x", x), on(context));
  });
}
