#pragma once

#include <new>

#include "product/driver.hpp"

// Products with no working memory, for a tolerant context that has run out of it.

namespace oarlock {

/// Whether the loops can take a product: one in f32 or f64 alone, with no bias or activation.
bool suits_plain_loops(const Product& product);

/// Does a task of such a product. If the task is a strip of a triangle, it is mirrored.
void multiply_in_plain_loops(const Product& computed, const Task& task, bool is_triangle = false);

/// Runs `usual`, which must get its memory before it writes. If it cannot, runs `without_memory` where that
/// is allowed.
template <class Usual, class WithoutMemory>
void run_or_do_without_memory(const Product& product, const ContextState& context, const Usual& usual,
                              const WithoutMemory& without_memory) {
  const auto is_allowed = [&] { return context.options.tolerant && suits_plain_loops(product); };
  try {
    return usual();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || !is_allowed()) throw;
  } catch (const std::bad_alloc&) {
    if (!is_allowed()) throw;
  }
  without_memory();
}

}  // namespace oarlock
