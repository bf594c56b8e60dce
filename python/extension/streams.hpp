#pragma once

#include <memory>
#include <optional>

#include "oarlock/cuda.hpp"

namespace oarlock::python {

/// The writes that one thread queued on one stream of one device. The stream is known to exist only until
/// the thread leaves it, so an event then takes its place.
class Writes {
 public:
  /// Those that this thread is making.
  static std::shared_ptr<Writes> current(int device);
  /// For when this thread changes its stream.
  static void end_current();

  Writes(int device, void* stream) : device_(device), stream_(stream) {}

  /// Makes later work on `consumer`, a stream, wait for them.
  void precede(void* consumer) const;

 private:
  Context on(void* stream) const { return Context({.device = device_, .stream = stream}); }

  int device_;
  void* stream_;
  std::optional<cuda::Event> end_;
};

/// An i32 view for statuses on a device. It is used again by this thread's next call on the same stream,
/// because freeing it would wait for the device.
View lend_statuses(Place place, const Dims& shape);

}  // namespace oarlock::python
