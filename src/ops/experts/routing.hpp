#pragma once

#include <optional>
#include <span>

#include "core/checks.hpp"
#include "core/memory.hpp"

namespace oarlock {

/// In elements: where one position of a view's first `axes` begins, counting them in order.
Index offset_in(const ConstView& view, int axes, Index position);

/// A call's choices, in order: each an expert's number, or -1 for one that is ignored. Refuses any other.
std::span<const Index> checked_choices(const Checks& check, const ConstView& indices, Index experts,
                                       std::optional<Index> ignored, Arena& arena);

/// Choices sorted by expert, so that each expert's are the rows of one product.
struct Routing {
  struct Group {
    Index expert;
    Index first_row;
    Index rows;
  };

  Routing(std::span<const Index> choices, Index experts, Arena& arena);

  /// Those of the experts that were chosen. The busiest come first, so that the threads end together.
  std::span<Group> groups;
  std::span<Index> choice_of_row;
  /// -1 for one that is ignored.
  std::span<Index> row_of_choice;
};

}  // namespace oarlock
