#pragma once

#include <cstdint>
#include <span>

#include "core/memory.hpp"
#include "oarlock/sparse.hpp"

namespace oarlock {

/// The rows of checked inputs in order of id, and in input order within an id. It is a radix sort of one word
/// for each row, with the row's origin in the low bits and as much of its id as fits above.
class RowOrder {
 public:
  RowOrder(std::span<const SelectedRowsView> inputs, Index count);

  Index input(Index position) const {
    return static_cast<Index>((words_[position] & origin_mask_) >> row_bits_);
  }
  Index row(Index position) const { return static_cast<Index>(words_[position] & row_mask_); }
  Index id(Index position) const {
    return holds_whole_ids_ ? static_cast<Index>(words_[position] >> origin_bits_) : look_up_id(position);
  }

 private:
  Index look_up_id(Index position) const {
    const ConstView& ids = inputs_[input(position)].rows;
    return static_cast<const Index*>(ids.data())[row(position) * ids.strides()[0]];
  }
  void sort_by_bits(int first, int count);

  std::span<const SelectedRowsView> inputs_;
  Index count_;
  Scratch memory_;
  std::uint64_t* words_;
  std::uint64_t* spare_;
  int row_bits_;
  int origin_bits_;
  std::uint64_t row_mask_;
  std::uint64_t origin_mask_;
  bool holds_whole_ids_;
};

}  // namespace oarlock
