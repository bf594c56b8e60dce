#include "backends/cuda/plugin/handles.hpp"

namespace oarlock::cuda {

OnDevice::OnDevice(int device) : device_(device) {
  OARLOCK_CALL(cudaGetDevice, &before_);
  // A new thread has a current device but no current context, which cuBLAS needs and this call gives it.
  OARLOCK_CALL(cudaSetDevice, device);
}

OnDevice::~OnDevice() {
  if (before_ != device_) cudaSetDevice(before_);
}

Device& Device::numbered(int device) {
  static auto* const devices = [] {
    auto* all = new std::array<Device, 256>;  // As many as a `Place` can name.
    for (Device& one : *all) one.number_ = static_cast<int>(&one - all->data());
    return all;
  }();
  return (*devices)[static_cast<std::size_t>(device)];
}

Device::Loan Device::lend_handles() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) {
    idle_.reserve(++made_);  // So that returning them cannot fail.
    return {new Handles, {this}};
  }
  Loan loan(idle_.back(), {this});
  idle_.pop_back();
  return loan;
}

void Device::Return::operator()(Handles* handles) const {
  const std::lock_guard lock(device->mutex_);
  device->idle_.push_back(handles);
}

cudaMemPool_t Device::pool() {
  const std::lock_guard lock(mutex_);
  if (pool_ != nullptr) return pool_;
  int has_pools = 0;
  OARLOCK_CALL(cudaDeviceGetAttribute, &has_pools, cudaDevAttrMemoryPoolsSupported, number_);
  if (has_pools == 0) return nullptr;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, number_};
  OARLOCK_CALL(cudaMemPoolCreate, &pool_, &properties);
  std::uint64_t bytes_to_keep = std::uint64_t{256} << 20;
  OARLOCK_CALL(cudaMemPoolSetAttribute, pool_, cudaMemPoolAttrReleaseThreshold, &bytes_to_keep);
  return pool_;
}

}  // namespace oarlock::cuda
