#include "buffer.hpp"

#include <fmt/format.h>

#include <cstring>
#include <new>

namespace oarlock::ggml {

Buffer* Buffer::of(const Node& tensor) {
  const ggml_backend_buffer* buffer = root_of(tensor).buffer;
  return buffer != nullptr && buffer->buft == &buffer_type() ? static_cast<Buffer*>(buffer->context)
                                                             : nullptr;
}

template <class Use>
void Buffer::for_each_leaf_in(ByteRange range, const Use& use) {
  for (auto at = leaves_.upper_bound(range.begin); at != leaves_.end() && at->second.bytes.meets(range); ++at)
    use(at->second);
}

/// Null if the tensor is no leaf and no view of one.
Buffer::Leaf* Buffer::leaf_of(const Node& tensor) {
  const Node& root = root_of(tensor);
  if (root.op != GGML_OP_NONE || ggml_is_empty(&root)) return nullptr;
  const ByteRange bytes = bytes_of(root);
  auto at = leaves_.upper_bound(bytes.begin);
  if (at != leaves_.end() && at->second.bytes == bytes) return &at->second;
  // An RPC worker is not told which buffers are for results, where each graph has other leaves.
  for (; at != leaves_.end() && at->second.bytes.meets(bytes); at = leaves_.erase(at))
    restore(at->second, at->second.bytes);
  return &leaves_.emplace(bytes.end, Leaf{bytes}).first->second;
}

std::shared_ptr<const Stack> Buffer::find_in(Leaf& leaf, const Node& tensor) {
  for (Packed& packed : leaf.packed) {
    if (!packed.stack->is_of(tensor)) continue;
    packed.was_used = true;
    return packed.stack;
  }
  return nullptr;
}

void Buffer::restore(Leaf& leaf, ByteRange range) {
  for (Packed& packed : leaf.packed) {
    if (!packed.is_only_copy || !packed.source.meets(range)) continue;
    packed.stack->unpack(packed.source.begin);
    packed.is_only_copy = false;
  }
  std::erase_if(leaf.packed, [](const Packed& packed) { return !packed.is_only_copy && !packed.was_used; });
}

void Buffer::drop_packed(Leaf& leaf, ByteRange range) {
  restore(leaf, range);
  if (std::erase_if(leaf.packed, [&](const Packed& packed) { return packed.source.meets(range); }) > 0)
    leaf.changes = true;
}

std::shared_ptr<const Stack> Buffer::find_packed(const Node& tensor) {
  const std::lock_guard lock(mutex_);
  Leaf* leaf = leaf_of(tensor);
  return leaf != nullptr ? find_in(*leaf, tensor) : nullptr;
}

std::shared_ptr<const Stack> Buffer::packed(const Node& tensor) {
  // Views whose shape follows the batch would otherwise pile up.
  constexpr Index most_copies = 2;
  const std::lock_guard lock(mutex_);
  Leaf* leaf = leaf_of(tensor);
  if (leaf == nullptr || leaf->changes || (root_of(tensor).flags & GGML_TENSOR_FLAG_INPUT) != 0)
    return nullptr;
  if (auto found = find_in(*leaf, tensor)) return found;

  const ByteRange bytes = bytes_of(tensor);
  restore(*leaf, bytes);
  const Index copies =
      std::ranges::count_if(leaf->packed, [&](const Packed& other) { return other.source.meets(bytes); });
  if (copies >= most_copies) return nullptr;
  const bool releases = copies == 0 && !leaf->keeps_bytes && ggml_is_contiguous(&tensor);
  leaf->packed.push_back({.stack = std::make_shared<Stack>(tensor, bytes.begin, arena_),
                          .source = bytes,
                          .is_only_copy = releases,
                          .was_used = true});
  if (releases) {
    pages_.avoid_huge_pages();
    pages_.release(bytes);
  }
  return leaf->packed.back().stack;
}

void Buffer::prepare_to_read(const Node& tensor) {
  const std::lock_guard lock(mutex_);
  if (Leaf* leaf = leaf_of(tensor)) leaf->keeps_bytes = true;
  const ByteRange bytes = bytes_of(tensor);
  for_each_leaf_in(bytes, [&](Leaf& leaf) { restore(leaf, bytes); });
}

void Buffer::prepare_to_write(const Node& tensor) {
  const std::lock_guard lock(mutex_);
  if (Leaf* leaf = leaf_of(tensor)) leaf->changes = true;
  const ByteRange bytes = bytes_of(tensor);
  for_each_leaf_in(bytes, [&](Leaf& leaf) { drop_packed(leaf, bytes); });
}

std::shared_ptr<WriteOrder> Buffer::write_order(const Node& tensor) {
  const std::lock_guard lock(mutex_);
  const Node& root = root_of(tensor);
  Leaf* leaf = leaf_of(tensor);
  if (leaf == nullptr || tensor.nb[1] != root.nb[1] || !ggml_is_contiguous(&root)) return nullptr;
  if (leaf->order == nullptr) leaf->order = std::make_shared<WriteOrder>(root);
  return leaf->order;
}

void Buffer::load_weight(const Node& tensor, const std::byte* bytes) {
  const std::lock_guard lock(mutex_);
  Leaf& leaf = *leaf_of(tensor);
  leaf.packed = {{.stack = std::make_shared<Stack>(tensor, bytes, arena_),
                  .source = leaf.bytes,
                  .is_only_copy = true,
                  .was_used = false}};
  pages_.avoid_huge_pages();
}

void Buffer::prepare_to_write(ByteRange range) {
  const std::lock_guard lock(mutex_);
  for_each_leaf_in(range, [&](Leaf& leaf) {
    drop_packed(leaf, range);
    if (leaf.order != nullptr) leaf.order->note(range);
  });
}

void Buffer::read(ByteRange range, std::byte* out) {
  const std::lock_guard lock(mutex_);
  const Stack* whole = nullptr;
  for_each_leaf_in(range, [&](Leaf& leaf) {
    const auto found = std::ranges::find(leaf.packed, range, &Packed::source);
    if (found == leaf.packed.end() || !found->is_only_copy) return restore(leaf, range);
    whole = found->stack.get();
  });
  if (whole != nullptr) return whole->unpack(out);
  std::memcpy(out, range.begin, range.size());
}

void Buffer::clear(std::uint8_t value) {
  const std::lock_guard lock(mutex_);
  leaves_.clear();
  std::memset(base(), value, pages_.range().size());
}

namespace {

Buffer& buffer_in(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

ByteRange part_of(const Node* tensor, std::size_t offset, std::size_t size) {
  return {address_in(*tensor) + offset, address_in(*tensor) + offset + size};
}

/// Such a tensor is packed as it arrives. Any other is packed when a product first takes it.
bool looks_like_a_weight(const Node& tensor) {
  return tensor.buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS && tensor.op == GGML_OP_NONE &&
         tensor.view_src == nullptr && tensor.ne[0] >= 32 && tensor.ne[1] >= 16 && tensor.ne[3] == 1 &&
         ggml_is_contiguous(&tensor) && can_pack(tensor);
}

// What these throw, llama.cpp's loader reports.

void set_tensor(ggml_backend_buffer_t buffer, Node* tensor, const void* data, std::size_t offset,
                std::size_t size) {
  if (size == ggml_nbytes(tensor) && looks_like_a_weight(*tensor))
    return buffer_in(buffer).load_weight(*tensor, static_cast<const std::byte*>(data));
  buffer_in(buffer).prepare_to_write(part_of(tensor, offset, size));
  std::memcpy(address_in(*tensor) + offset, data, size);
}

void fill_tensor(ggml_backend_buffer_t buffer, Node* tensor, std::uint8_t value, std::size_t offset,
                 std::size_t size) {
  buffer_in(buffer).prepare_to_write(part_of(tensor, offset, size));
  std::memset(address_in(*tensor) + offset, value, size);
}

void get_tensor(ggml_backend_buffer_t buffer, const Node* tensor, void* data, std::size_t offset,
                std::size_t size) {
  buffer_in(buffer).read(part_of(tensor, offset, size), static_cast<std::byte*>(data));
}

ggml_backend_buffer_t allocate_buffer(ggml_backend_buffer_type_t type, std::size_t size) try {
  ggml_backend_buffer_i calls{};
  calls.free_buffer = [](ggml_backend_buffer_t buffer) { delete &buffer_in(buffer); };
  calls.get_base = [](ggml_backend_buffer_t buffer) -> void* { return buffer_in(buffer).base(); };
  // llama.cpp's tensor parallelism takes it that the embeddings come out in host memory.
  calls.init_tensor = [](ggml_backend_buffer_t buffer, Node*) {
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) buffer->buft = &results_type();
    return GGML_STATUS_SUCCESS;
  };
  calls.memset_tensor = fill_tensor;
  calls.set_tensor = set_tensor;
  calls.get_tensor = get_tensor;
  calls.clear = [](ggml_backend_buffer_t buffer, std::uint8_t value) { buffer_in(buffer).clear(value); };
  return ggml_backend_buffer_init(type, calls, new Buffer(size), size);
} catch (const std::bad_alloc&) {
  log_line(GGML_LOG_LEVEL_ERROR, fmt::format("Oarlock: out of memory for a buffer of {} bytes", size));
  return nullptr;
}

}  // namespace

ggml_backend_buffer_type& buffer_type() {
  static ggml_backend_buffer_type type = [] {
    ggml_backend_buffer_type made{};
    made.iface.get_name = [](ggml_backend_buffer_type_t) { return "Oarlock"; };
    made.iface.alloc_buffer = allocate_buffer;
    made.iface.get_alignment = [](ggml_backend_buffer_type_t) { return std::size_t{64}; };
    return made;
  }();
  return type;
}

ggml_backend_buffer_type& results_type() {
  static ggml_backend_buffer_type type = [] {
    ggml_backend_buffer_type made = buffer_type();
    made.iface.is_host = [](ggml_backend_buffer_type_t) { return true; };
    return made;
  }();
  return type;
}

}  // namespace oarlock::ggml
