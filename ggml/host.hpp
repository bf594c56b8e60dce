#pragma once

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <string>

// The ggml that loaded us. Its functions are looked up and not linked, so that any llama.cpp can load the
// back end far enough to be told whether it fits, and so that one loaded privately, as by Python, serves too.

#define OARLOCK_GGML_FUNCTIONS(X)      \
  X(ggml_backend_buffer_init)          \
  X(ggml_backend_dev_backend_reg)      \
  X(ggml_backend_dev_by_type)          \
  X(ggml_backend_dev_count)            \
  X(ggml_backend_dev_get)              \
  X(ggml_backend_dev_init)             \
  X(ggml_backend_dev_memory)           \
  X(ggml_backend_dev_name)             \
  X(ggml_backend_dev_supports_op)      \
  X(ggml_backend_dev_type)             \
  X(ggml_backend_free)                 \
  X(ggml_backend_graph_compute)        \
  X(ggml_backend_reg_get_proc_address) \
  X(ggml_backend_reg_name)             \
  X(ggml_commit)                       \
  X(ggml_get_glu_op)                   \
  X(ggml_get_type_traits)              \
  X(ggml_get_unary_op)                 \
  X(ggml_glu_op_name)                  \
  X(ggml_is_contiguous)                \
  X(ggml_is_empty)                     \
  X(ggml_is_quantized)                 \
  X(ggml_log_internal)                 \
  X(ggml_nbytes)                       \
  X(ggml_nelements)                    \
  X(ggml_nrows)                        \
  X(ggml_op_desc)                      \
  X(ggml_op_name)                      \
  X(ggml_prec_get_src)                 \
  X(ggml_rope_get_truncate)            \
  X(ggml_rope_yarn_corr_dims)          \
  X(ggml_row_size)                     \
  X(ggml_tensor_overhead)              \
  X(ggml_type_name)                    \
  X(ggml_type_size)                    \
  X(ggml_unary_op_name)                \
  X(ggml_version)

namespace oarlock::ggml {

// Within this namespace each pointer hides the function of its name.
#define OARLOCK_DECLARE(name) inline decltype(&::name) name = nullptr;
OARLOCK_GGML_FUNCTIONS(OARLOCK_DECLARE)
#undef OARLOCK_DECLARE

/// Looks the functions up in the library that holds `caller`. Throws, with the reason, unless that ggml is
/// the one whose headers we were built with.
void bind_to_host(const void* caller);

/// Writes a line to llama.cpp's log.
void log_line(ggml_log_level level, const std::string& line);

}  // namespace oarlock::ggml
