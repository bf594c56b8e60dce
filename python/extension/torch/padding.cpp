#include "actions.hpp"

namespace oarlock::python {
namespace {

/// The keys at the start of a sequence that no query sees, by a mask [heads, queries, keys].
Index left_padding(const ConstView& mask) {
  Index padding = mask.shape(2);
  for (Index row = 0; row < mask.shape(0) * mask.shape(1) && padding > 0; ++row) {
    const bool* flags =
        mask.data<bool>() + row / mask.shape(1) * mask.stride(0) + row % mask.shape(1) * mask.stride(1);
    Index key = 0;
    while (key < padding && !flags[key * mask.stride(2)]) ++key;
    padding = key;
  }
  return padding;
}

}  // namespace

void attend_past_padding(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                         AttentionOptions options, const Context& context) {
  const ConstView seen = options.mask;
  std::vector<Index> paddings;
  if (seen && seen.dtype() == DType::boolean && seen.rank() == 4 && seen.shape(0) == q.shape(0) &&
      k.shape(0) == q.shape(0) && seen.shape(3) == k.shape(2)) {
    for (Index sequence = 0; sequence < seen.shape(0); ++sequence)
      paddings.push_back(left_padding(seen.select(0, sequence)));
  }
  if (std::ranges::all_of(paddings, [](Index padding) { return padding == 0; }))
    return attention(q, k, v, out, options, context);
  for (Index sequence = 0; sequence < seen.shape(0); ++sequence) {
    const auto unpadded = [&](const ConstView& view, int axis) {
      return view.select(0, sequence).slice(axis, paddings[static_cast<std::size_t>(sequence)], k.shape(2));
    };
    options.mask = unpadded(seen, 2);
    attention(q.select(0, sequence), unpadded(k, 1), unpadded(v, 1), out.select(0, sequence), options,
              context);
  }
}

}  // namespace oarlock::python
