/* Preloaded, it fails every allocation of Oarlock's and of the C++ runtime while `starve` says so. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

void* __libc_malloc(size_t bytes); /* NOLINT(bugprone-reserved-identifier) */

static int is_starving;

void starve(int on) { is_starving = on; }

void* malloc(size_t bytes) {
  Dl_info caller;
  if (is_starving && dladdr(__builtin_return_address(0), &caller) != 0 &&
      (strstr(caller.dli_fname, "liboarlock") != NULL || strstr(caller.dli_fname, "libstdc++") != NULL))
    return NULL;
  return __libc_malloc(bytes);
}
