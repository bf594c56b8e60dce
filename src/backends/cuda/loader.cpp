#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "backends/cuda/stream.hpp"
#include "backends/vendor/shared_object.hpp"
#include "core/lazy.hpp"
#include "core/text.hpp"

namespace oarlock::cuda {
namespace {

struct Loaded {
  Driver* driver;
  int device_count;
  pid_t process = getpid();
};

std::vector<std::string> files_to_try() {
  const char* chosen = std::getenv("OARLOCK_CUDA_PLUGIN");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  const std::string name = "liboarlock_cuda.so";
  const std::string library = vendor::file_of(reinterpret_cast<void*>(&files_to_try));
  const std::size_t slash = library.rfind('/');
  if (slash == std::string::npos) return {name};
  return {library.substr(0, slash + 1) + name, name};
}

Driver& load_plugin() {
  const Thrower thrower = [](ErrorCode code, const std::string& message) { throw Error(code, message); };
  std::string failures;
  for (const std::string& file : files_to_try()) {
    void* plugin = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "oarlock_cuda_driver");
    if (entry == nullptr) {
      failures += text("\n  {}", dlerror());
    } else if (Driver* found =
                   reinterpret_cast<decltype(&oarlock_cuda_driver)>(entry)(OARLOCK_VERSION, thrower)) {
      return *found;
    } else {
      failures += text("\n  {}: it was not built with Oarlock " OARLOCK_VERSION, file);
    }
  }
  fail(ErrorCode::unavailable, "there is no CUDA plug-in that can be loaded:{}", failures);
}

const Loaded& loaded() {
  static constinit Lazy<Loaded> once;
  return once.get([] {
    Driver& found = load_plugin();
    return std::make_unique<Loaded>(Loaded{&found, found.device_count()});
  });
}

}  // namespace

Driver& driver() { return *loaded().driver; }

Driver& driver_for(Place place) {
  // Its locks, and CUDA's own, may be held by threads that the child lacks.
  if (loaded().process != getpid())
    fail(ErrorCode::unavailable,
         "CUDA cannot be used in a child that was forked after its parent had used it");
  if (place.device >= loaded().device_count) {
    fail(ErrorCode::unavailable, "there is no device {}: the last is cuda:{}", place,
         loaded().device_count - 1);
  }
  return driver();
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  found.reserve(static_cast<std::size_t>(loaded().device_count));
  for (int device = 0; device < loaded().device_count; ++device) found.push_back(driver().describe(device));
  return found;
}

}  // namespace oarlock::cuda
