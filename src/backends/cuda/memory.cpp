#include "backends/cuda/memory.hpp"

#include "backends/cuda/stream.hpp"
#include "core/checks.hpp"
#include "oarlock/vector.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace cuda {
namespace {

Index bytes_in(const ConstView& view) { return view.size() * bytes_of(view.dtype()); }

void upload(Stream& stream, const ConstView& from, const View& to) {
  const View landing = to.is_contiguous() ? to : stream.take(to.dtype(), to.shape());
  if (from.is_contiguous()) {
    stream->copy(from.data(), landing.data(), bytes_in(to));
  } else {
    const Tensor gathered = Tensor::copy_of(from);
    stream->copy(gathered.data(), landing.data(), bytes_in(to));
    stream->wait();
  }
  stream.copy(landing, to);
}

void download(Stream& stream, const ConstView& from, const View& to, const Context& context) {
  const void* source = from.data();
  if (!from.is_contiguous()) {
    const View gathered = stream.take(from.dtype(), from.shape());
    stream.copy(from, gathered);
    source = gathered.data();
  }
  Tensor landing = to.is_contiguous() ? Tensor() : Tensor(to.dtype(), to.shape());
  stream->copy(source, to.is_contiguous() ? to.data() : landing.data(), bytes_in(to));
  stream->wait();
  if (!to.is_contiguous()) copy(landing, to, context);
}

}  // namespace

std::shared_ptr<void> allocate(Index bytes, Place place) {
  Driver& owner = driver_for(place);
  return {owner.allocate(place.device, std::max<Index>(bytes, 1)),
          [&owner, place](void* memory) { owner.release(place.device, memory); }};
}

void zero_now(const View& y) {
  fill(0, y);
  driver().wait(y.place().device);
}

void copy_now(const ConstView& from, const View& to) {
  driver_for(to.place()).wait(to.place().device);
  copy(from, to);
  driver().wait(to.place().device);
}

}  // namespace cuda

void transfer(const ConstView& from, const View& to, const Context& context) {
  constexpr Checks check("transfer");
  const Trace trace(state_of(context), check.operation(), from, to);
  check.given("from", from);
  check.shape("to", to, from.shape());
  check.dtype("to", to, from.dtype());
  check.writable("to", to);
  if (from.place() == to.place()) return copy(from, to, context);
  if (!from.place().is_cpu() && !to.place().is_cpu()) {
    fail(ErrorCode::unsupported, "transfer: {} and {} are two devices; go by way of the CPU", from.place(),
         to.place());
  }
  cuda::Stream stream(check.operation(), from.place().is_cpu() ? to.place() : from.place(),
                      state_of(context));
  if (to.size() == 0) return;
  if (from.place().is_cpu()) return cuda::upload(stream, from, to);
  cuda::download(stream, from, to, context);
}

Tensor transfer(const ConstView& from, Place place, const Context& context) {
  Checks("transfer").given("from", from);
  Tensor result(from.dtype(), from.shape(), place);
  transfer(from, result, context);
  return result;
}

}  // namespace oarlock
