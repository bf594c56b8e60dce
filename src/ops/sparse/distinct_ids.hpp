#pragma once

#include <cstdint>
#include <span>

#include "core/memory.hpp"
#include "oarlock/sparse.hpp"

namespace oarlock {

/// The distinct ids of checked inputs. It is a radix sort of one word for each row, with the row's number in
/// the low bits and as much of its id as fits above.
class DistinctIds {
 public:
  explicit DistinctIds(std::span<const SelectedRowsView> inputs);

  /// Ascending.
  Tensor& ids() { return ids_; }
  /// For each row of the inputs, laid end to end, where its id is in `ids`.
  const Index* places() const { return reinterpret_cast<const Index*>(spare_); }

 private:
  void sort_by_bits(int first, int count);

  Index count_;
  Scratch memory_;
  std::uint64_t* words_;
  std::uint64_t* spare_;
  Tensor ids_;
};

}  // namespace oarlock
