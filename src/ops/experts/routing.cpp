#include "ops/experts/routing.hpp"

#include <algorithm>

namespace oarlock {
namespace {

template <class T>
std::span<T> list_of(Arena& arena, Index count) {
  return {arena.take<T>(count), static_cast<std::size_t>(count)};
}

}  // namespace

Index offset_in(const ConstView& view, int axes, Index position) {
  Index offset = 0;
  for (int axis = axes - 1; axis >= 0; position /= view.shape()[axis--])
    offset += position % view.shape()[axis] * view.strides()[axis];
  return offset;
}

std::span<const Index> checked_choices(const Checks& check, const ConstView& indices, Index experts,
                                       std::optional<Index> ignored, Arena& arena) {
  const std::span choices = list_of<Index>(arena, indices.size());
  for (Index position = 0; position < indices.size(); ++position) {
    const Index offset = offset_in(indices, indices.rank(), position);
    const Index index =
        indices.dtype() == DType::i32 ? indices.data<std::int32_t>()[offset] : indices.data<Index>()[offset];
    if (index != ignored && (index < 0 || index >= experts)) {
      fail(ErrorCode::out_of_range, "{}: choice {} of token {} is {}, but there are {} experts",
           check.operation(), position % indices.shape(-1), position / indices.shape(-1), index, experts);
    }
    choices[position] = index == ignored ? -1 : index;
  }
  return choices;
}

Routing::Routing(std::span<const Index> choices, Index experts, Arena& arena)
    : row_of_choice(list_of<Index>(arena, std::ssize(choices))) {
  const std::span next_row = list_of<Index>(arena, experts);
  std::ranges::fill(next_row, 0);
  for (const Index expert : choices) {
    if (expert >= 0) ++next_row[expert];
  }
  groups = list_of<Group>(arena, experts - std::ranges::count(next_row, 0));
  Index rows = 0;
  for (Index expert = 0, group = 0; expert < experts; ++expert) {
    const Index count = std::exchange(next_row[expert], rows);
    if (count > 0) groups[group++] = {.expert = expert, .first_row = rows, .rows = count};
    rows += count;
  }
  choice_of_row = list_of<Index>(arena, rows);
  for (Index choice = 0; choice < std::ssize(choices); ++choice) {
    const Index row = row_of_choice[choice] = choices[choice] < 0 ? -1 : next_row[choices[choice]]++;
    if (row >= 0) choice_of_row[row] = choice;
  }
  std::ranges::sort(groups, std::greater(), &Group::rows);
}

}  // namespace oarlock
