/* Preloaded, it makes llama.cpp's ggml look like another. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))

static const char* given_or_real(const char* variable, const char* function) {
  const char* given = getenv(variable);
  return given != NULL ? given : ((const char* (*)(void))dlsym(RTLD_NEXT, function))();
}

EXPORTED const char* ggml_version(void) { return given_or_real("OTHER_VERSION", "ggml_version"); }
EXPORTED const char* ggml_commit(void) { return given_or_real("OTHER_COMMIT", "ggml_commit"); }

EXPORTED const char* ggml_op_name(int op) {
  const char* inserted = getenv("OTHER_OP_INSERTED_AT");
  if (inserted != NULL && op > atoi(inserted)) --op;
  return ((const char* (*)(int))dlsym(RTLD_NEXT, "ggml_op_name"))(op);
}
