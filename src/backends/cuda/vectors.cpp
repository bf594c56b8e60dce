#include "backends/cuda/vectors.hpp"

#include <cstring>

#include "backends/cuda/stream.hpp"
#include "core/memory_order.hpp"

namespace oarlock::cuda {
namespace {

bool starts_a_packet(const ConstView& view) {
  return reinterpret_cast<std::uintptr_t>(view.data()) % alignof(Packet<float>) == 0;
}

bool is_flat(const LoopNest<3>& nest) {
  return nest.rank() == 1 && nest.inner_stride() == LoopNest<3>::Offsets{1, 1, 1};
}

template <class T>
void map_as(const Stream& stream, const Function<T>& f, const LoopNest<3>& nest, const ConstView& a,
            const ConstView& b, const View& y) {
  const bool is_in_packets = is_flat(nest) && a.dtype() == y.dtype() && starts_a_packet(a) &&
                             starts_a_packet(b) && starts_a_packet(y);
  const Index packets = is_in_packets ? y.size() / Packet<T>::size : 0;
  stream.launch(MapPackets<T>{f, static_cast<Packet<T>*>(y.data()), static_cast<const Packet<T>*>(a.data()),
                              static_cast<const Packet<T>*>(b.data())},
                packets);
  const Index done = packets * Packet<T>::size;
  const Elements rest_of_a{advance(Elements::of(a).data, done * bytes_of(a.dtype())), a.dtype()};
  stream.launch(MapElements<T>{f, nest, y.data<T>() + done, rest_of_a, b.data<T>() + done}, y.size() - done);
}

Partial reduce(const char* operation, Reduction reduction, const ConstView& x, const ConstView& y,
               const ContextState& context) {
  // The shares follow the size alone, so that a result repeats.
  constexpr Index least_in_a_part = 64, most_parts = 65536;
  Stream stream(operation, x.place(), context);
  if (x.size() == 0) return {};
  const Index parts = std::min(ceil_div(x.size(), least_in_a_part), most_parts);
  auto* on_device = stream.take<Partial>(parts);
  stream.launch(Reduce{reduction, LoopNest<2>(x.shape(), {&x.strides(), &y.strides()}), Elements::of(x),
                       Elements::of(y), x.size(), on_device, parts},
                parts);
  std::vector<Partial> partials(static_cast<std::size_t>(parts));
  stream->copy(on_device, partials.data(), parts * Index{sizeof(Partial)});
  stream->wait();
  Partial total;
  for (const Partial& partial : partials) total.join(reduction, partial);
  return total;
}

}  // namespace

void fill(const void* pattern, const View& y, const ContextState& context) {
  const Stream stream("fill", y.place(), context);
  Packet<std::uint64_t> packet;
  std::memcpy(&packet, pattern, sizeof(packet));
  const LoopNest<3> nest = in_memory_order(y, y.strides(), y.strides());
  const Index in_a_packet = Index{sizeof(packet)} / bytes_of(y.dtype());
  const Index packets = is_flat(nest) && starts_a_packet(y) ? y.size() / in_a_packet : 0;
  auto* start = static_cast<Packet<std::uint64_t>*>(y.data());
  stream.launch(FillPackets{start, packet}, packets);
  stream.launch(Fill{nest, {start + packets, y.dtype()}, packet}, y.size() - packets * in_a_packet);
}

void copy(const ConstView& x, const View& y, const ContextState& context) {
  Stream("copy", y.place(), context).copy(x.broadcast_to(y.shape()), y);
}

void map(const Checks& checks, kernels::Map map, const LoopNest<3>& nest, const ConstView& a,
         const ConstView& b, const View& y, double parameter, const ContextState& context) {
  const Stream stream(checks.operation(), y.place(), context);
  if (y.dtype() == DType::f64) return map_as<double>(stream, {map, parameter}, nest, a, b, y);
  map_as<float>(stream, {map, static_cast<float>(parameter)}, nest, a, b, y);
}

double sum(const Checks& checks, kernels::Reduction reduction, const ConstView& x, const ConstView& y,
           const ContextState& context) {
  const Reduction kind = reduction == kernels::Reduction::dot ? Reduction::dot : Reduction::asum;
  return reduce(checks.operation(), kind, x, y, context).value;
}

Index iamax(const ConstView& x, const ContextState& context) {
  return reduce("iamax", Reduction::largest, x, x, context).position;
}

double largest_finite_magnitude(const Checks& checks, const ConstView& x, const ContextState& context) {
  return reduce(checks.operation(), Reduction::largest_finite, x, x, context).value;
}

}  // namespace oarlock::cuda
