#pragma once

#include <map>
#include <mutex>

#include "core/arithmetic.hpp"

namespace oarlock::test {

/// Memory that the host cannot touch: it is accessible only while an `Access` lasts. Each block starts full
/// of NaN and ends at a guard page.
class DeviceMemory {
 public:
  class Access {
   public:
    explicit Access(DeviceMemory& owner);
    ~Access();

   private:
    DeviceMemory& memory_;
    std::lock_guard<std::mutex> lock_;
  };

  /// Null if there is no room.
  void* allocate(Index bytes);
  void release(void* block);
  /// Needs an `Access`.
  bool holds(const void* address) const;

 private:
  void protect(int protection);

  std::mutex mutex_;
  std::map<const void*, Index> mappings_;  // From the start to the usable bytes.
};

}  // namespace oarlock::test
