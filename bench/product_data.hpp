#pragma once

#include "worker.hpp"

namespace bench {

/// The operands of a product case, the same for every contender. All are row-major:
///
///   packed   a [m, k]; b [n, k], which contenders pack beforehand
///   gemm     a [m, k] or with ta=1 [k, m]; b [k, n] or with tb=1 [n, k]
///   batch    `count` of those, end to end
///   ragged   `count` sequences of 1 to m rows, each times its own b; or with scores=1, times its partner's
///   transpose
///
/// `type` is f32 or f64; bf16 makes a and b bf16, and int8 makes them u8 and i8 with i32 results.
struct ProductData {
  explicit ProductData(const Case& wanted);

  /// One of the batch's products. Offsets are in elements.
  struct Member {
    Index m, n, a_offset, b_offset, c_offset;
  };

  template <class T>
  T* a(const Member& member = {}) const {
    return static_cast<T*>(a_.get()) + member.a_offset;
  }
  template <class T>
  T* b(const Member& member = {}) const {
    return static_cast<T*>(b_.get()) + member.b_offset;
  }
  template <class T>
  T* c(const Member& member = {}) const {
    return static_cast<T*>(c_.get()) + member.c_offset;
  }
  Index lda() const { return ta ? m : k; }
  Index ldb() const { return tb ? k : n; }

  /// How many copies of a packed weight to go through in turn: one when hot, and over 256 MB of them when
  /// cold.
  Index copies(Index weight_bytes) const { return cold ? (Index{270} << 20) / weight_bytes + 1 : 1; }

  /// The largest error among sampled results, relative to the sum of their terms' magnitudes. Clears the
  /// results.
  double error() const;

  std::string type;
  Index m, n, k, count;
  bool ta, tb, cold, scores;
  std::vector<Member> members;
  std::vector<Index> a_rows{0}, b_rows{0};  // The offsets of a ragged batch.

 private:
  std::shared_ptr<void> a_, b_, c_;
  Index c_bytes_ = 0;
};

/// Calls `use` on each item in turn, one for each call.
template <class Item, class Use>
std::function<void()> in_rotation(std::vector<Item> items, Use use) {
  return [all = std::make_shared<std::vector<Item>>(std::move(items)), use, next = std::size_t{0}]() mutable {
    use((*all)[next]);
    if (++next == all->size()) next = 0;
  };
}

inline Trial trial_of(const std::shared_ptr<ProductData>& data, std::vector<std::function<void()>> ways) {
  return {std::move(ways), [data] { return data->error(); }};
}

}  // namespace bench
