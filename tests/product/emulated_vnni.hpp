#pragma once

namespace oarlock::test {

/// While one lives, `vpdpbusd` and `vpdpwssd` on registers are carried out by a signal handler wherever the
/// CPU refuses them. So the very kernels that ship are tested on CPUs without VNNI or AVX-VNNI.
class EmulatedVnni {
 public:
  EmulatedVnni();
  ~EmulatedVnni();
  EmulatedVnni(const EmulatedVnni&) = delete;
  EmulatedVnni& operator=(const EmulatedVnni&) = delete;

  static bool is_available();
};

}  // namespace oarlock::test
