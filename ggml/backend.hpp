#pragma once

#include "host.hpp"

namespace oarlock::ggml {

/// What runs one context's graphs. Null, with a line in the log, if it cannot be made.
ggml_backend_t make_backend(ggml_backend_dev_t device);

void set_threads(ggml_backend_t backend, int threads);
void set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void* data);

}  // namespace oarlock::ggml
