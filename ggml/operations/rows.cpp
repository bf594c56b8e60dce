// The operations that move rows.

#include <fmt/format.h>

#include <cstring>
#include <stdexcept>

#include "buffer.hpp"
#include "oarlock/vector.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

Index checked_row(Index row, const Node& table) {
  if (row < 0 || row >= table.ne[1])
    throw std::out_of_range(
        fmt::format("{} has {} rows, and none numbered {}", table.name, table.ne[1], row));
  return row;
}

Step plan_packed_rows(const Node& node, std::shared_ptr<const Stack> stack) {
  return {[&node, stack = std::move(stack)](Workspace& work) {
            std::vector<Index> rows(node.ne[1]);
            for (Index matrix = 0; matrix < node.ne[2] * node.ne[3]; ++matrix) {
              const Index inner = matrix % node.ne[2], outer = matrix / node.ne[2];
              for (Index row = 0; row < node.ne[1]; ++row)
                rows[row] = index_in(*node.src[1], row, inner, outer);
              gather_rows(stack->weights()[matrix], view(rows), matrix_of(node, inner, outer), work.context);
            }
          },
          1, true};
}

}  // namespace

Step plan_get_rows(const Node& node) {
  const Node& table = *node.src[0];
  if (!is_f32(node) || !has_whole_rows(table) || !has_whole_rows(node)) return {};
  Buffer* buffer = Buffer::of(table);
  if (auto stack = buffer != nullptr ? buffer->find_packed(table) : nullptr)
    return plan_packed_rows(node, std::move(stack));
  const ggml_to_float_t to_float = ggml_get_type_traits(table.type)->to_float;
  if (!is_f32(table) && to_float == nullptr) return {};
  return {[&, to_float](Workspace& work) {
    work.for_each_row(node, [&](Index row, Index matrix, Index batch, Worker&) {
      const Index chosen = checked_row(index_in(*node.src[1], row, matrix, batch), table);
      const std::byte* from = address_in(table, chosen, matrix, batch);
      auto* to = reinterpret_cast<float*>(address_in(node, row, matrix, batch));
      if (!is_f32(table)) return to_float(from, to, node.ne[0]);
      std::memcpy(to, from, node.ne[0] * sizeof(float));
    });
  }};
}

Step plan_set_rows(const Node& node) {
  const Node &x = *node.src[0], &rows = *node.src[1];
  // The plain quantizer, since the CPU back end's rounds differently on each instruction set.
  const ggml_from_float_t from_float = ggml_get_type_traits(node.type)->from_float_ref;
  const bool converts = is_float(node) ? is_float(x) : is_f32(x) && from_float != nullptr;
  if (!converts || !has_whole_rows(x) || !has_whole_rows(node) || !are_apart(x, node)) return {};
  Buffer* buffer = Buffer::of(node);
  return {[&, from_float, order = buffer != nullptr ? buffer->write_order(node) : nullptr](Workspace& work) {
    const auto target = [&](Index row, Index matrix, Index batch) {
      return checked_row(index_in(rows, row, matrix % rows.ne[1], batch % rows.ne[2]), node);
    };
    // A transposed cache is written as rows of one element.
    constexpr Index short_row = 16;
    const bool calls_ggml = is_f32(x) && from_float != nullptr && (!is_float(node) || x.ne[0] < short_row);
    work.for_each_row(x, [&](Index row, Index matrix, Index batch, Worker& worker) {
      const Index chosen = target(row, matrix, batch);
      if (!calls_ggml)
        return copy(row_of(x, row, matrix, batch), row_of(node, chosen, matrix, batch), worker.context);
      from_float(reinterpret_cast<const float*>(address_in(x, row, matrix, batch)),
                 address_in(node, chosen, matrix, batch), x.ne[0]);
    });
    for (Index row = 0; order != nullptr && is_matrix(x) && row < x.ne[1]; ++row) {
      std::byte* start = address_in(node, target(row, 0, 0));
      order->note({start, start + 1});
    }
  }};
}

Step plan_copy(const Node& node) {
  const Node& x = *node.src[0];
  if (!is_float(x) || !is_float(node) || !are_same_or_apart(x, node)) return {};
  if (have_one_shape(x, node))
    return {[&](Workspace& work) { copy(view_of(x), view_of(node), work.context); }};
  if (ggml_is_contiguous(&node)) {
    return {[&](Workspace& work) {
      const View from = view_of(x);
      copy(from, View(node.data, dtype_in(node), from.shape()), work.context);
    }};
  }
  if (!ggml_is_contiguous(&x)) return {};
  return {[&](Workspace& work) {
    const View to = view_of(node);
    copy(ConstView(x.data, dtype_in(x), to.shape()), to, work.context);
  }};
}

}  // namespace oarlock::ggml
