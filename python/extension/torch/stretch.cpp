// A run of a compiled graph's steps, as one call. Its operands are windows on tensors or on one arena.

#include <nanobind/stl/tuple.h>

#include <chrono>
#include <cstring>

#include "actions.hpp"

namespace oarlock::python {
namespace {

/// A number itself, or the complement of its position among the sizes that a call gives.
using Size = Index;

/// Its memory (a tensor's position, or after those a slot's), its type, its shape, its strides and its
/// offset.
using WindowSpec = std::tuple<std::size_t, std::string, Numbers, Numbers, Size>;
using StepSpec = std::tuple<std::string, DictByName, std::vector<std::optional<WindowSpec>>>;
/// A tensor's element size, and the bytes that it spans.
using TensorSpec = std::tuple<Size, Size>;

constexpr Index line = 64;

Index value_of(Size size, const Numbers& sizes) {
  return size >= 0 ? size : sizes.at(static_cast<std::size_t>(~size));
}

DType dtype_named(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(DType::boolean); ++number) {
    if (name_of(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  throw Error(ErrorCode::type_mismatch, std::string(name) + " is no element type");
}

class Window {
 public:
  explicit Window(const WindowSpec& spec)
      : memory_(std::get<0>(spec)),
        dtype_(dtype_named(std::get<1>(spec))),
        shape_(std::get<2>(spec)),
        strides_(std::get<3>(spec)),
        offset_(std::get<4>(spec)) {}

  View view(std::span<std::byte* const> memories, const Numbers& sizes) const {
    Dims shape = shape_, strides = strides_;
    for (int axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = value_of(shape[axis], sizes);
      strides[axis] = value_of(strides[axis], sizes);
    }
    const Index offset = value_of(offset_, sizes) * static_cast<Index>(size_of(dtype_));
    return {memories[memory_] == nullptr ? nullptr : memories[memory_] + offset, dtype_, shape, strides};
  }

 private:
  std::size_t memory_;
  DType dtype_;
  Dims shape_;
  Dims strides_;
  Size offset_;
};

/// Each thread has its own. It is kept between calls, since fresh pages cost as much as a small layer's work.
class ThreadArena {
 public:
  std::byte* take(Index bytes) {
    const auto now = std::chrono::steady_clock::now();
    if (bytes > memory_.size() || now - last_filled_ > patience)
      memory_ = Tensor(DType::u8, {bytes + bytes / 8});
    if (4 * bytes >= memory_.size() || memory_.size() < small) last_filled_ = now;
    return static_cast<std::byte*>(memory_.data());
  }

 private:
  /// One huge batch must not keep its memory for good.
  static constexpr std::chrono::seconds patience{10};
  static constexpr Index small = Index{16} << 20;

  Tensor memory_;
  std::chrono::steady_clock::time_point last_filled_;
};

class Stretch {
 public:
  Stretch(std::vector<TensorSpec> tensors, std::vector<Numbers> slot_bytes,
          const std::vector<StepSpec>& steps)
      : tensors_(std::move(tensors)), slot_bytes_(std::move(slot_bytes)) {
    for (const auto& [kind, settings, windows] : steps)
      steps_.push_back({action_for(kind, settings), {windows.begin(), windows.end()}});
  }

  /// Each tensor must be laid out as the graph was compiled for, which Dynamo's guards see to.
  void run(int threads, const Numbers& sizes,
           const nb::typed<nb::tuple, nb::any, nb::ellipsis>& tensors) const {
    if (tensors.size() != tensors_.size()) throw nb::value_error("a stretch was given other tensors");
    std::vector<std::byte*> memories;
    memories.reserve(tensors_.size() + slot_bytes_.size());
    for (const nb::handle each : tensors)
      memories.push_back(static_cast<std::byte*>(PyLong_AsVoidPtr(each.attr(data_ptr_)().ptr())));
    const Context& context = context_on(threads);
    const Unlocked unlocked;
    const std::vector<Tensor> copies = align(memories, sizes);

    // A signal's handler may run another stretch on this thread, and then finds no arena.
    thread_local ThreadArena idle;
    ThreadArena arena = std::move(idle);
    lay_out_slots(arena, sizes, memories);
    std::vector<View> operands;
    for (const Step& step : steps_) {
      operands.clear();
      for (const auto& window : step.windows)
        operands.push_back(window ? window->view(memories, sizes) : View());
      step.action(operands, context);
    }
    idle = std::move(arena);
  }

 private:
  struct Step {
    Action action;
    std::vector<std::optional<Window>> windows;
  };

  /// A file that is mapped in place leaves its tensors at any address. Steps write to no input of the graph.
  std::vector<Tensor> align(std::span<std::byte*> memories, const Numbers& sizes) const {
    std::vector<Tensor> copies;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const auto [element, extent] = tensors_[i];
      if ((reinterpret_cast<std::intptr_t>(memories[i]) & (element - 1)) == 0) continue;
      Tensor& copy = copies.emplace_back(DType::u8, Dims{value_of(extent, sizes)});
      memories[i] = static_cast<std::byte*>(
          std::memcpy(copy.data(), memories[i], static_cast<std::size_t>(copy.size())));
    }
    return copies;
  }

  void lay_out_slots(ThreadArena& arena, const Numbers& sizes, std::vector<std::byte*>& memories) const {
    const auto room_for = [&](const Numbers& slot) {
      Index most = 0;
      for (const Size bytes : slot) most = std::max(most, value_of(bytes, sizes));
      return (most + line - 1) / line * line;
    };
    Index bytes = 0;
    for (const Numbers& slot : slot_bytes_) bytes += room_for(slot);
    std::byte* next = arena.take(bytes);
    for (const Numbers& slot : slot_bytes_) memories.push_back(std::exchange(next, next + room_for(slot)));
  }

  std::vector<TensorSpec> tensors_;
  /// For each slot, those of the buffers that take turns in it.
  std::vector<Numbers> slot_bytes_;
  std::vector<Step> steps_;
  nb::object data_ptr_ = nb::steal(PyUnicode_InternFromString("data_ptr"));
};

}  // namespace

void bind_stretch(nb::module_& module) {
  nb::class_<Stretch>(module, "Stretch")
      .def(nb::init<std::vector<TensorSpec>, std::vector<Numbers>, const std::vector<StepSpec>&>(),
           "tensors"_a, "slot_bytes"_a, "steps"_a)
      .def("run", &Stretch::run, "threads"_a, "sizes"_a, "tensors"_a);
}

}  // namespace oarlock::python
