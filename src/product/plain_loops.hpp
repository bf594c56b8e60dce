#pragma once

#include <new>

#include "product/job.hpp"

// Products with no working memory, for a tolerant context that has run out of it.

namespace oarlock {

/// Whether the loops can take a product: one in f32 or f64 alone, with no bias or activation.
bool suits_plain_loops(const Product& product);
inline bool suits_plain_loops(const Job& job) { return !job.factor && suits_plain_loops(job.product); }

/// Computes a part of such a product. If it is a strip of a triangle, it is mirrored.
void multiply_in_plain_loops(const Product& computed, const Part& part, bool is_triangle = false);

/// Runs `usual`, which must get its memory before it writes. If it cannot, and plain loops may do the product
/// or the job instead, returns false.
template <class Work, class Usual>
bool has_memory_for(const Work& work, const ContextState& context, const Usual& usual) {
  try {
    usual();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || !context.options.tolerant || !suits_plain_loops(work))
      throw;
  } catch (const std::bad_alloc&) {
    if (!context.options.tolerant || !suits_plain_loops(work)) throw;
  }
  return false;
}

}  // namespace oarlock
