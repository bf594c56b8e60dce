#include "c_api/arguments.hpp"
#include "oarlock/backend.hpp"
#include "oarlock/cuda.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

int32_t oarlock_num_threads() {
  int count = 1;
  guarded("num_threads", [&](const Arguments&) { count = num_threads(); });
  return count;
}

oarlock_status oarlock_set_num_threads(int32_t threads) {
  return guarded("set_num_threads", [&](const Arguments&) { set_num_threads(threads); });
}

namespace {

template <std::size_t Size>
void write(std::string_view words, char (&to)[Size]) {
  to[words.copy(to, Size - 1)] = '\0';
}

void write(const BackendInfo& from, oarlock_backend& to) {
  write(from.name, to.name);
  write(from.path, to.path);
  write(from.version, to.version);
  write(from.lapack_path, to.lapack_path);
  to.integer_bits = from.integer_bits;
}

void write(const cuda::DeviceInfo& from, oarlock_device& to) {
  write(from.name, to.name);
  to.memory_bytes = from.memory_bytes;
  to.capability = from.capability;
}

template <class Found, class Info>
void write_all(const std::vector<Found>& found, std::span<Info> room, size_t& count) {
  for (std::size_t i = 0; i < std::min(found.size(), room.size()); ++i) write(found[i], room[i]);
  count = found.size();
}

}  // namespace

oarlock_status oarlock_cpu_info(oarlock_cpu* info) {
  return guarded("cpu_info", [&](const Arguments& take) {
    oarlock_cpu& out = *take.given("info", info);
    const CpuInfo found = cpu_info();
    write(found.name, out.name);
    write(name_of(found.isas.front()), out.isa);
    out.usable_cpus = found.usable_cpus;
    out.l2_cache_bytes = found.l2_cache_bytes;
  });
}

oarlock_status oarlock_backend_info(const char* backend, oarlock_backend* info) {
  return guarded("backend_info", [&](const Arguments& take) {
    write(backend_info(take.given("backend", backend)), *take.given("info", info));
  });
}

oarlock_status oarlock_offer_backend(const char* name, const char* path) {
  return guarded("offer_backend", [&](const Arguments& take) {
    offer_backend(take.given("name", name), take.given("path", path));
  });
}

oarlock_status oarlock_backends(oarlock_backend* list, size_t room, size_t* count) {
  return guarded("backends", [&](const Arguments& take) {
    write_all(backends(), take.list("list", list, room), *take.given("count", count));
  });
}

oarlock_status oarlock_cuda_devices(oarlock_device* list, size_t room, size_t* count) {
  return guarded("cuda_devices", [&](const Arguments& take) {
    write_all(cuda::devices(), take.list("list", list, room), *take.given("count", count));
  });
}

oarlock_status oarlock_transfer(const oarlock_view* from, const oarlock_view* to,
                                const oarlock_context* context) {
  return guarded("transfer", [&](const Arguments& take) {
    transfer(take.view("from", from), take.output("to", to), on(context));
  });
}

oarlock_status oarlock_cuda_synchronize(const oarlock_context* context) {
  return guarded("cuda_synchronize", [&](const Arguments&) { cuda::synchronize(on(context)); });
}

oarlock_status oarlock_cuda_wait_for(const oarlock_context* producer, const oarlock_context* waiter) {
  return guarded("cuda_wait_for", [&](const Arguments&) { cuda::wait_for(on(producer), on(waiter)); });
}
