#include "run.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>

#include "oarlock/oarlock.hpp"

namespace oarlock::cli {
namespace {

namespace fs = std::filesystem;

/// The loader finds it as it finds liboarlock.so: the command's run path has the folder of both.
fs::path find_dropin() {
  void* library = dlopen("liboarlock_blas.so", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) throw Error(ErrorCode::unavailable, std::string("run: ") + dlerror());
  Dl_info found{};
  if (dladdr(dlsym(library, "cblas_sgemm"), &found) == 0)
    throw Error(ErrorCode::unavailable, "run: liboarlock_blas.so has no cblas_sgemm");
  return fs::canonical(found.dli_fname);
}

void prepend(const char* variable, const std::string& entry) {
  const char* rest = std::getenv(variable);
  setenv(variable, (rest != nullptr && *rest != '\0' ? entry + ':' + rest : entry).c_str(), 1);
}

}  // namespace

int run_with_preload(std::vector<std::string> command) {
  // A BLAS call cannot report a bad setting, so it is found here.
  if (const std::string backend = Context().options().backend; backend != "native") backend_info(backend);

  const fs::path library = find_dropin();
  if (library.string().find(' ') == std::string::npos) {
    prepend("LD_PRELOAD", library);
  } else {
    // LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
    prepend("LD_LIBRARY_PATH", library.parent_path());
    prepend("LD_PRELOAD", library.filename());
  }
  // OpenBLAS's idle workers spin for about 0.1 s, on the cores that ours need. This makes it 2^18 cycles.
  setenv("OPENBLAS_THREAD_TIMEOUT", "18", 0);

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int reason = errno;
  std::cerr << "oarlock: run: cannot start " << command[0] << ": " << std::strerror(reason) << '\n';
  return reason == ENOENT ? 127 : 126;
}

}  // namespace oarlock::cli
