#include "host.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <string_view>

namespace oarlock::ggml {
namespace {

[[noreturn]] void refuse_host(const std::string& difference) {
  throw std::runtime_error(fmt::format(
      "it was built for ggml {} ({:.7}), but {}. Build it with -DOARLOCK_LLAMA_CPP=<this llama.cpp's source>",
      OARLOCK_GGML_VERSION, *OARLOCK_GGML_COMMIT != 0 ? OARLOCK_GGML_COMMIT : "unknown", difference));
}

/// A build from a source without git's files knows no commit. Others give a prefix, and perhaps "-dirty".
bool may_be_our_commit(std::string_view theirs) {
  constexpr std::string_view ours = OARLOCK_GGML_COMMIT;
  theirs = theirs.substr(0, theirs.find('-'));
  return ours.empty() || theirs == "unknown" || ours.starts_with(theirs);
}

template <class Number>
void expect_name(const char* (*name_of)(Number), Number number, std::string_view expected) {
  const char* found = name_of(number);
  if (found == nullptr || found != expected)
    refuse_host(fmt::format("this one gives the number of {} to {}", expected, found ? found : "nothing"));
}

/// `api_version` stays as it is when these change. They go in rising order, so that a shorter list of names
/// is found out before it is overrun.
void check_numbers() {
#define OARLOCK_EXPECT(function, prefix, name) expect_name(function, prefix##name, #name);
#define OARLOCK_OP(name) OARLOCK_EXPECT(ggml_op_name, GGML_OP_, name)
#define OARLOCK_UNARY(name) OARLOCK_EXPECT(ggml_unary_op_name, GGML_UNARY_OP_, name)
#define OARLOCK_GLU(name) OARLOCK_EXPECT(ggml_glu_op_name, GGML_GLU_OP_, name)
  // clang-format off
  OARLOCK_OP(DUP) OARLOCK_OP(ADD) OARLOCK_OP(SUB) OARLOCK_OP(MUL) OARLOCK_OP(DIV) OARLOCK_OP(SQR) OARLOCK_OP(SQRT)
  OARLOCK_OP(LOG) OARLOCK_OP(SUM_ROWS) OARLOCK_OP(NORM) OARLOCK_OP(RMS_NORM) OARLOCK_OP(MUL_MAT)
  OARLOCK_OP(MUL_MAT_ID) OARLOCK_OP(SCALE) OARLOCK_OP(CPY) OARLOCK_OP(CONT) OARLOCK_OP(RESHAPE) OARLOCK_OP(VIEW)
  OARLOCK_OP(PERMUTE) OARLOCK_OP(TRANSPOSE) OARLOCK_OP(GET_ROWS) OARLOCK_OP(SET_ROWS) OARLOCK_OP(SOFT_MAX)
  OARLOCK_OP(ROPE) OARLOCK_OP(FLASH_ATTN_EXT) OARLOCK_OP(UNARY) OARLOCK_OP(CUSTOM) OARLOCK_OP(GLU)
  OARLOCK_UNARY(TANH) OARLOCK_UNARY(RELU) OARLOCK_UNARY(SIGMOID) OARLOCK_UNARY(GELU) OARLOCK_UNARY(SILU)
  OARLOCK_UNARY(EXP) OARLOCK_UNARY(GELU_ERF)
  OARLOCK_GLU(REGLU) OARLOCK_GLU(GEGLU) OARLOCK_GLU(SWIGLU) OARLOCK_GLU(SWIGLU_OAI) OARLOCK_GLU(GEGLU_ERF)
  OARLOCK_GLU(GEGLU_QUICK) OARLOCK_GLU(SWIGLU_CLAMP)
  // clang-format on
#undef OARLOCK_GLU
#undef OARLOCK_UNARY
#undef OARLOCK_OP
#undef OARLOCK_EXPECT
}

}  // namespace

void bind_to_host(const void* caller) {
  Dl_info found{};
  void* library = dladdr(caller, &found) != 0 ? dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  const char* missing = nullptr;
  // In the order in which the caller's own references were bound.
  const auto find = [&](const char* name) {
    void* function = dlsym(RTLD_DEFAULT, name);
    if (function == nullptr && library != nullptr) function = dlsym(library, name);
    if (function == nullptr) missing = name;
    return function;
  };
#define OARLOCK_BIND(name) name = reinterpret_cast<decltype(name)>(find(#name));
  OARLOCK_GGML_FUNCTIONS(OARLOCK_BIND)
#undef OARLOCK_BIND

  if (ggml_version == nullptr || ggml_commit == nullptr)
    refuse_host("this program does not export ggml's version, as when it is linked statically");
  if (ggml_version() != std::string_view(OARLOCK_GGML_VERSION) || !may_be_our_commit(ggml_commit()))
    refuse_host(fmt::format("this is ggml {} ({})", ggml_version(), ggml_commit()));
  if (missing != nullptr) refuse_host(fmt::format("this one lacks {}", missing));
  constexpr std::size_t object_header = 32;
  if (ggml_tensor_overhead() != object_header + sizeof(ggml_tensor))
    refuse_host("this one's tensors have another size");
  check_numbers();
}

void log_line(ggml_log_level level, const std::string& line) {
  if (ggml_log_internal != nullptr) return ggml_log_internal(level, "%s\n", line.c_str());
  std::fprintf(stderr, "%s\n", line.c_str());
}

}  // namespace oarlock::ggml
