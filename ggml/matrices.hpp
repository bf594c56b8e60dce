#pragma once

#include <memory>
#include <vector>

#include "oarlock/packed.hpp"
#include "pages.hpp"
#include "tensors.hpp"

namespace oarlock::ggml {

/// Whether Oarlock holds the tensor's type as a weight.
bool can_pack(const Node& tensor);

/// Each matrix of a tensor, packed.
class Stack {
 public:
  /// `bytes` are laid out as the tensor's.
  Stack(const Node& tensor, const std::byte* bytes, Arena& arena);

  /// Whether it was packed from the same view of the same memory.
  bool is_of(const Node& tensor) const;
  std::span<const PackedWeight> weights() const { return weights_; }
  /// Writes the bytes of a contiguous tensor back.
  void unpack(std::byte* bytes) const;

 private:
  Node source_;
  std::shared_ptr<std::byte> memory_;
  std::vector<PackedWeight> weights_;
};

/// The first operand of a product: packed once if it is a weight, and otherwise at each use. The bits of the
/// product are the same.
class Matrices {
 public:
  explicit Matrices(const Node& tensor);

  PackedWeight at(Index matrix, const Context& context) const;
  /// `kept` holds those that are packed for this use.
  std::span<const PackedWeight> all(std::vector<PackedWeight>& kept, const Context& context) const;

 private:
  const Node* tensor_;
  std::shared_ptr<const Stack> stack_;
};

}  // namespace oarlock::ggml
