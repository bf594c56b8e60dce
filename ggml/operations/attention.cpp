#include "oarlock/attention.hpp"

#include <cmath>

#include "buffer.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

struct Attention {
  const Node& q;
  const Node& k;
  const Node& v;
  const Node* mask;
  const Node* rows;
  const Node& out;
  const Node* sinks;
  float scale;
  /// 0 for none.
  float softcap;
  /// ALiBi's, or 0. The mask then holds distances.
  float largest_bias;
  /// If so v is transposed, and the output has a matrix for each head. Otherwise it has one for each query.
  bool is_spelt_out;
  std::shared_ptr<const WriteOrder> order = {};
  std::vector<float> slopes = {};

  MaskedKeys keys() const { return {q, k, mask, rows, order.get()}; }
};

bool is_read_in_place(const Node& cache) { return is_float(cache) || cache.type == GGML_TYPE_Q8_0; }

/// One batch of a cache, with Q8_0 as bytes.
View rows_in_place(const Node& cache, Index batch) {
  if (is_float(cache)) return view_of(cache).select(0, batch);
  return {address_in(cache, 0, 0, batch),
          DType::u8,
          {cache.ne[2], cache.ne[1], static_cast<Index>(ggml_row_size(cache.type, cache.ne[0]))},
          {static_cast<Index>(cache.nb[2]), static_cast<Index>(cache.nb[1]), 1}};
}

/// As in the ALiBi paper: a geometric series over a power of two of heads, and then the points between.
std::vector<float> alibi_slopes(Index heads, double largest_bias) {
  const auto regular = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(heads)));
  std::vector<float> slopes;
  for (Index head = 0; head < heads; ++head) {
    const Index half_steps = head < regular ? 2 * head + 2 : 2 * (head - regular) + 1;
    slopes.push_back(static_cast<float>(
        std::exp2(-largest_bias * static_cast<double>(half_steps) / static_cast<double>(2 * regular))));
  }
  return slopes;
}

bool can_attend(const Attention& a) {
  const auto is_readable = [&](const Node& cache) {
    return is_float(cache) || (!a.is_spelt_out && ggml_get_type_traits(cache.type)->to_float != nullptr);
  };
  const Index keys = a.rows != nullptr ? a.rows->ne[0] : a.k.ne[1];
  const bool takes_mask =
      a.mask == nullptr || ((is_f32(*a.mask) || a.mask->type == GGML_TYPE_F16) && has_whole_rows(*a.mask) &&
                            a.mask->ne[0] == keys && (a.mask->ne[2] == 1 || a.mask->ne[2] == a.q.ne[2]) &&
                            are_apart(*a.mask, a.out));
  const bool takes_sinks =
      a.sinks == nullptr || (is_f32(*a.sinks) && a.sinks->ne[0] == a.q.ne[2] && is_matrix(*a.sinks));
  return takes_sinks && (a.softcap == 0 || std::isnormal(a.softcap)) && is_float(a.q) && is_readable(a.k) &&
         is_readable(a.v) && is_f32(a.out) && takes_mask && a.k.ne[2] == a.v.ne[2] &&
         a.k.ne[3] == a.v.ne[3] && !ggml_is_empty(&a.k) && std::isfinite(a.scale) && are_apart(a.q, a.out) &&
         are_apart(a.k, a.out) && are_apart(a.v, a.out);
}

/// Writes a list's rows of a cache as f32 [heads, keys, size].
View widen(const Node& cache, Index batch, const KeyList& list, float* out, Workspace& work) {
  constexpr Index height = 64;
  const Index keys = std::ssize(list.rows), size = cache.ne[0];
  const ggml_to_float_t to_float = ggml_get_type_traits(cache.type)->to_float;
  work.deal((keys + height - 1) / height, [&](Index item, Worker&) {
    for (Index key = item * height; key < std::min(keys, (item + 1) * height); ++key) {
      for (Index head = 0; head < cache.ne[2]; ++head) {
        const std::byte* row = address_in(cache, list.rows[key], head, batch);
        float* to = out + (head * keys + key) * size;
        if (to_float != nullptr) to_float(row, to, size);
        if (to_float == nullptr) std::copy_n(reinterpret_cast<const float*>(row), size, to);
      }
    }
  });
  return view(out, {cache.ne[2], keys, size});
}

void attend(const Attention& a, const KeyList& list, const ConstView& k, const ConstView& v,
            const ConstView& rows, const Context& context) {
  const auto own_queries = [&](const View& all, Index batch) {
    return all.select(0, batch).slice(1, list.first_query, list.first_query + list.queries);
  };
  AttentionOptions options{.scale = a.scale, .key_rows = rows, .reads_q8_0 = true};
  if (a.softcap != 0) options.softcap = std::abs(a.softcap);
  if (a.sinks != nullptr) options.sinks = row_of(*a.sinks);
  if (!list.ranges.empty()) {
    options.key_ranges = view(list.ranges, {list.queries, 2});
    if (!list.addends.empty()) options.mask = view(list.addends, {list.queries, std::ssize(list.rows)});
  } else if (a.mask != nullptr) {
    options.mask = own_queries(view_of(*a.mask), list.batch % a.mask->ne[3]);
  }
  if (options.mask && !a.slopes.empty()) options.mask_scales = view(a.slopes);
  const View out = a.is_spelt_out ? view_of(a.out) : view_of(a.out).swap_axes(1, 2);
  attention(own_queries(view_of(a.q), list.batch), k, v, own_queries(out, list.batch), options, context);
}

void attend_in_place(const Attention& a, const KeyList& list, const Context& context) {
  const Index batch = a.keys().batch_of_keys(list.batch);
  const View v = rows_in_place(a.v, batch);
  attend(a, list, rows_in_place(a.k, batch), a.is_spelt_out ? v.t() : v, view(list.rows), context);
}

void attend_to_quantized(const Attention& a, const KeyList& list, Workspace& work) {
  const Index batch = a.keys().batch_of_keys(list.batch), rows = std::ssize(list.rows) * a.k.ne[2];
  float* memory = work.floats(rows * (a.k.ne[0] + a.v.ne[0]));
  attend(a, list, widen(a.k, batch, list, memory, work),
         widen(a.v, batch, list, memory + rows * a.k.ne[0], work), {}, work.context);
}

void attend_to_lists(const Attention& a, const std::vector<KeyList>& lists, Workspace& work) {
  constexpr Index few_queries = 8;
  if (!is_read_in_place(a.k) || !is_read_in_place(a.v)) {
    for (const KeyList& list : lists) attend_to_quantized(a, list, work);
  } else if (std::ranges::all_of(lists, [](const KeyList& list) { return list.queries <= few_queries; })) {
    work.share(std::ssize(lists),
               [&](Index item, Worker& worker) { attend_in_place(a, lists[item], worker.context); });
  } else {
    for (const KeyList& list : lists) attend_in_place(a, list, work.context);
  }
}

Step plan_attention(Attention a, std::size_t nodes, const std::shared_ptr<Shared>& shared) {
  if (!can_attend(a)) return {};
  if (Buffer* buffer = Buffer::of(a.k)) a.order = buffer->write_order(a.k);
  if (a.largest_bias > 0) a.slopes = alibi_slopes(a.q.ne[2], a.largest_bias);
  return {[a, shared](Workspace& work) {
            if (a.mask == nullptr) return attend_to_lists(a, list_keys(a.keys(), {}), work);
            std::vector<KeyList>& lists = shared->key_lists[{a.mask, a.rows, a.q.ne[1], a.q.ne[3]}];
            if (lists.empty()) lists = list_keys(a.keys(), shared->positions);
            attend_to_lists(a, lists, work);
          },
          nodes};
}

}  // namespace

Step plan_flash_attention(const Node& node, const std::shared_ptr<Shared>& shared) {
  return plan_attention({.q = *node.src[0],
                         .k = *node.src[1],
                         .v = *node.src[2],
                         .mask = node.src[3],
                         .rows = node.src[5],
                         .out = node,
                         .sinks = node.src[4],
                         .scale = float_parameter(node, 0),
                         .softcap = float_parameter(node, 2),
                         .largest_bias = float_parameter(node, 1),
                         .is_spelt_out = false},
                        1, shared);
}

Step plan_spelt_out_attention(const Ahead& ahead, const std::shared_ptr<Shared>& shared) {
  const std::size_t nodes = nodes_of_spelt_out_attention(ahead);
  if (nodes == 0) return {};
  const Node &softmax = ahead[nodes - 2], &out = ahead[nodes - 1];
  float scale = float_parameter(softmax, 0), softcap = 0;
  if (ahead.has(1, GGML_OP_SCALE)) {
    softcap = scale * float_parameter(ahead[3], 0);
    scale = softcap * float_parameter(ahead[1], 0);
  }
  return plan_attention({.q = *ahead[0].src[1],
                         .k = *ahead[0].src[0],
                         .v = *out.src[0],
                         .mask = softmax.src[1],
                         .rows = nullptr,
                         .out = out,
                         .sinks = softmax.src[2],
                         .scale = scale,
                         .softcap = softcap,
                         .largest_bias = float_parameter(softmax, 1),
                         .is_spelt_out = true},
                        nodes, shared);
}

}  // namespace oarlock::ggml
