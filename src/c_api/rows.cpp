#include "oarlock/rows.hpp"
#include "c_api/arguments.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

NormOptions norm_options(const Arguments& take, const oarlock_norm_options* theirs) {
  const oarlock_norm_options read = take.options(theirs, OARLOCK_NORM_OPTIONS_INIT);
  return {read.eps, take.optional_view("the residual", read.residual), take.optional_output("sum", read.sum)};
}

}  // namespace

oarlock_status oarlock_rms_norm(const oarlock_view* x, const oarlock_view* weight, const oarlock_view* y,
                                const oarlock_norm_options* options, const oarlock_context* context) {
  return guarded("rms_norm", [&](const Arguments& take) {
    rms_norm(take.view("x", x), take.optional_view("weight", weight), take.output("y", y),
             norm_options(take, options), on(context));
  });
}

oarlock_status oarlock_layer_norm(const oarlock_view* x, const oarlock_view* weight, const oarlock_view* bias,
                                  const oarlock_view* y, const oarlock_norm_options* options,
                                  const oarlock_context* context) {
  return guarded("layer_norm", [&](const Arguments& take) {
    layer_norm(take.view("x", x), take.optional_view("weight", weight), take.optional_view("bias", bias),
               take.output("y", y), norm_options(take, options), on(context));
  });
}

oarlock_status oarlock_softmax(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                               const oarlock_context* context) {
  return guarded("softmax", [&](const Arguments& take) {
    oarlock::softmax(take.view("x", x), take.output("y", y), axis, on(context));
  });
}

oarlock_status oarlock_log_softmax(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                                   const oarlock_context* context) {
  return guarded("log_softmax", [&](const Arguments& take) {
    oarlock::log_softmax(take.view("x", x), take.output("y", y), axis, on(context));
  });
}

oarlock_status oarlock_sum(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                           const oarlock_context* context) {
  return guarded("sum", [&](const Arguments& take) {
    oarlock::sum(take.view("x", x), take.output("y", y), axis, on(context));
  });
}

oarlock_status oarlock_max(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                           const oarlock_context* context) {
  return guarded("max", [&](const Arguments& take) {
    oarlock::max(take.view("x", x), take.output("y", y), axis, on(context));
  });
}

oarlock_status oarlock_argmax(const oarlock_view* x, const oarlock_view* y, int32_t axis,
                              const oarlock_context* context) {
  return guarded("argmax", [&](const Arguments& take) {
    oarlock::argmax(take.view("x", x), take.output("y", y), axis, on(context));
  });
}

oarlock_status oarlock_top_k(const oarlock_view* x, const oarlock_view* values, const oarlock_view* indices,
                             const oarlock_context* context) {
  return guarded("top_k", [&](const Arguments& take) {
    top_k(take.view("x", x), take.output("values", values), take.output("indices", indices), on(context));
  });
}

oarlock_status oarlock_rope(const oarlock_view* x, const oarlock_view* positions, const oarlock_view* y,
                            const oarlock_rope_options* options, const oarlock_context* context) {
  return guarded("rope", [&](const Arguments& take) {
    const oarlock_rope_options read = take.options(options, OARLOCK_ROPE_OPTIONS_INIT);
    rope(take.view("x", x), take.view("positions", positions), take.output("y", y),
         {take.optional_view("frequencies", read.frequencies), read.base, read.interleaved != 0},
         on(context));
  });
}
