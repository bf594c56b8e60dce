#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "matrices.hpp"
#include "pages.hpp"
#include "write_order.hpp"

namespace oarlock::ggml {

/// The type of our buffers. Its device is set when the back end is registered.
ggml_backend_buffer_type& buffer_type();
/// What a buffer becomes once it is known to hold a graph's results, which are never packed: host memory.
ggml_backend_buffer_type& results_type();

/// Memory for tensors, at the addresses and in the formats that ggml expects. A weight is packed elsewhere
/// and its pages here are given back, so that it is in memory once. Whatever then needs its bytes gets them
/// back first, so a wrong guess at what is a weight costs time but never a result.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes) : pages_(bytes) {}

  /// Null for a tensor that is elsewhere, or among the results of a graph.
  static Buffer* of(const Node& tensor);

  std::byte* base() const { return pages_.range().begin; }

  /// For a graph's operations. `packed` gives null for a tensor that changes, and `find_packed` packs
  /// nothing.
  std::shared_ptr<const Stack> packed(const Node& tensor);
  std::shared_ptr<const Stack> find_packed(const Node& tensor);
  void prepare_to_read(const Node& tensor);
  void prepare_to_write(const Node& tensor);
  /// Null unless the tensor's rows are those of a leaf.
  std::shared_ptr<WriteOrder> write_order(const Node& tensor);

  /// For ggml's calls between graphs.
  void load_weight(const Node& tensor, const std::byte* bytes);
  void prepare_to_write(ByteRange range);
  void read(ByteRange range, std::byte* out);
  void clear(std::uint8_t value);

 private:
  struct Packed {
    std::shared_ptr<const Stack> stack;
    ByteRange source;
    bool is_only_copy;
    bool was_used;
  };

  /// What is known of a leaf: a tensor that no operation makes.
  struct Leaf {
    ByteRange bytes;
    std::vector<Packed> packed = {};
    /// A graph reads its bytes, and may be doing so on another thread.
    bool keeps_bytes = false;
    bool changes = false;
    std::shared_ptr<WriteOrder> order = {};
  };

  template <class Use>
  void for_each_leaf_in(ByteRange range, const Use& use);
  Leaf* leaf_of(const Node& tensor);
  static std::shared_ptr<const Stack> find_in(Leaf& leaf, const Node& tensor);
  static void restore(Leaf& leaf, ByteRange range);
  static void drop_packed(Leaf& leaf, ByteRange range);

  Pages pages_;
  Arena arena_;
  std::mutex mutex_;
  /// By where they end. They never overlap.
  std::map<const std::byte*, Leaf> leaves_;
};

}  // namespace oarlock::ggml
