#include "run.hpp"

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

/// Beside the command in a build, or in the library folder once installed.
fs::path find_dropin() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = (folder / OARLOCK_BIN_TO_LIB).lexically_normal();
  for (const fs::path& place : {folder, installed}) {
    if (fs::path library = place / "liboarlock_blas.so"; fs::exists(library)) return library;
  }
  throw Error(ErrorCode::unavailable,
              "run: liboarlock_blas.so is in neither " + folder.string() + " nor " + installed.string());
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
