#include "vendor.hpp"

#include <dlfcn.h>

#include <array>
#include <stdexcept>

#include "worker.hpp"

namespace bench {

void* vendor_address(const std::string& name) {
  static void* library = dlopen(argument().c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return dlsym(library, name.c_str());
}

bool is_openblas() { return vendor_address("openblas_get_config") != nullptr; }

std::string about() {
  if (is_openblas()) return vendor_function<const char*()>("openblas_get_config")();
  std::array<char, 256> version{};
  if (const auto get = vendor_function<void(char*, int)>("MKL_Get_Version_String"))
    get(version.data(), version.size() - 1);
  return version[0] != '\0' ? version.data() : argument().substr(argument().rfind('/') + 1);
}

}  // namespace bench
