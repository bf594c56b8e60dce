#pragma once

#include <cstdint>
#include <span>

#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/linear.hpp"
#include "oarlock/packed.hpp"
#include "oarlock/products.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// A ragged batch lays its sequences end to end along the first axis: sequence s is rows
/// [offsets[s], offsets[s + 1]). Offsets start at 0, never fall, end at the row count and are in host memory.
using Offsets = std::span<const std::int64_t>;

/// Multiplies each sequence by its own matrix: x [rows, k], matrices [sequences, k, n], y [rows, n].
OARLOCK_API void ragged_matmul(const ConstView& x, Offsets offsets, const ConstView& matrices, const View& y,
                               const ProductOptions& options = {}, const Context& context = {});

/// `linear` with a weight for each sequence, as in a mixture of experts. The weights have one shape and may
/// repeat. The bias is [outputs] or [sequences, outputs]. Rows get the same bits as from `linear`.
OARLOCK_API void ragged_linear(const ConstView& x, Offsets offsets,
                               std::span<const PackedWeight* const> weights, const View& y,
                               const LinearOptions& options = {}, const Context& context = {});

/// Multiplies each sequence of `queries` by the transpose of its partner in `keys`. Both are [rows, width],
/// or [rows, heads, width]. `scores` is a vector that holds, sequence after sequence, a row-major block
/// [heads, queries in the sequence, keys in the sequence].
OARLOCK_API void ragged_scores(const ConstView& queries, Offsets query_offsets, const ConstView& keys,
                               Offsets key_offsets, const View& scores, const ProductOptions& options = {},
                               const Context& context = {});

/// The length of `ragged_scores`'s output.
OARLOCK_API std::int64_t ragged_scores_size(Offsets query_offsets, Offsets key_offsets,
                                            std::int64_t heads = 1);

/// The second product of attention: each block of `scores` times its sequence of `values`, which has a row
/// for each key. `out` has a row for each query.
OARLOCK_API void ragged_combine(const ConstView& scores, Offsets query_offsets, const ConstView& values,
                                Offsets key_offsets, const View& out, const ProductOptions& options = {},
                                const Context& context = {});

}  // namespace oarlock
