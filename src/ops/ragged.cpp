#include "oarlock/ragged.hpp"

#include <algorithm>

#include "core/sequences.hpp"
#include "ops/layer.hpp"
#include "ops/route.hpp"

namespace oarlock {
namespace {

/// Where each pair of sequences has its block of scores.
class ScoreBlocks {
 public:
  ScoreBlocks(const Checks& check, const Sequences& queries, const Sequences& keys, Index heads)
      : starts_((queries.count() + 1) * Index{sizeof(Index)}), count_(queries.count()) {
    check_count(check, "sequences of keys", keys.count(), queries);
    if (heads < 0) fail(ErrorCode::invalid_argument, "{}: heads is {}", check.operation(), heads);
    auto* starts = starts_.data<Index>();
    starts[0] = 0;
    for (Index s = 0; s < count_; ++s) {
      const Index size = checked_product(
          check.operation(), checked_product(check.operation(), queries.length(s), keys.length(s)), heads);
      if (__builtin_add_overflow(starts[s], size, &starts[s + 1])) {
        fail(ErrorCode::overflow, "{}: the number of scores overflows 64 bits", check.operation());
      }
    }
  }

  Index start(Index sequence) const { return starts_.data<Index>()[sequence]; }
  Index total() const { return start(count_); }

 private:
  Scratch starts_;
  Index count_;
};

/// Rows [rows, width] or [rows, heads, width].
struct HeadRows {
  HeadRows(const Checks& check, const char* name, const ConstView& view) {
    if (view.rank() != 2) check.rank(name, view, 3);
    heads = view.rank() == 3 ? view.shape(1) : 1;
    head_stride = heads > 1 ? view.stride(1) : 0;
    width = view.shape(-1);
    matrix = Matrix::of(view, view.shape(0), view.stride(0), width, view.stride(-1));
    if (view.size() == 0) head_stride = matrix.row_stride = 0;
  }

  Index heads;
  Index head_stride;
  Index width;
  Matrix matrix{};
};

Dims with_rows(Dims shape, Index rows) {
  shape[0] = rows;
  return shape;
}

/// The products of attention: one for each pair of sequences, repeated over the heads.
struct ScorePairs {
  ScorePairs(const Checks& check, const char* query_name, const ConstView& query_side, Offsets query_offsets,
             const char* key_name, const ConstView& key_side, Offsets key_offsets, const ConstView& scores)
      : query_rows(check, query_name, query_side),
        key_rows(check, key_name, key_side),
        queries(check, "query_offsets", query_offsets, query_side),
        keys(check, "key_offsets", key_offsets, key_side),
        blocks(check, queries, keys, query_rows.heads) {
    check.shape(key_name, key_side, with_rows(query_side.shape(), key_side.shape(0)));
    check.shape("scores", scores, {blocks.total()});
    all_scores = Matrix::of(scores, 1, 0, scores.size(), scores.stride(0));
  }

  Matrix query_matrix(Index s) const { return query_rows.matrix.from(queries.start(s), 0); }
  Matrix key_matrix(Index s) const { return key_rows.matrix.from(keys.start(s), 0); }
  Matrix score_matrix(Index s) const {
    const Matrix first = all_scores.from(0, blocks.start(s));
    return {first.data, first.dtype, keys.length(s) * first.column_stride, first.column_stride};
  }
  Index score_head_stride(Index s) const {
    return queries.length(s) * keys.length(s) * all_scores.column_stride;
  }

  Batch over_heads(const Batch::Offsets& strides) const {
    Batch batch;
    batch.add_inner_axis(query_rows.heads, strides);
    return batch;
  }

  HeadRows query_rows;
  HeadRows key_rows;
  Sequences queries;
  Sequences keys;
  ScoreBlocks blocks;
  Matrix all_scores{};
};

}  // namespace

void ragged_matmul(const ConstView& x, Offsets offsets, const ConstView& matrices, const View& y,
                   const ProductOptions& options, const Context& context) {
  constexpr Checks check("ragged_matmul");
  const ProductTrace trace(check, options, context, x, matrices, y);
  check.rank("x", x, 2);
  check.rank("matrices", matrices, 3);
  const Sequences sequences(check, "offsets", offsets, x);
  const Index n = matrices.shape(2);
  const Index k = x.shape(1);
  check.shape("matrices", matrices, {sequences.count(), k, n});
  check.shape("y", y, {x.shape(0), n});
  check_operands(check, x, matrices, y, options, {"x", "matrices", "y"});
  if (y.size() == 0) return;

  const Product all{.m = 0,
                    .n = n,
                    .k = k,
                    .a = Matrix::of(x),
                    .b = Matrix::of(matrices),
                    .c = Matrix::of(y),
                    .epilogue = epilogue_of(options)};
  const JobsFrom products(sequences.count(), [&](Index s) {
    Job job{.product = all};
    Product& product = job.product;
    product.m = sequences.length(s);
    product.c = all.c.from(sequences.start(s), 0);
    if (k > 0) {
      product.a = all.a.from(sequences.start(s), 0);
      product.b = all.b.moved(s * matrices.strides()[0]);
    }
    return job;
  });
  multiply(check, products, y.place(), context);
}

void ragged_linear(const ConstView& x, Offsets offsets, std::span<const PackedWeight* const> weights,
                   const View& y, const LinearOptions& options, const Context& context) {
  constexpr Checks check("ragged_linear");
  const Trace trace(state_of(context), check.operation(), x, y);
  check.rank("x", x, 2);
  check.rank("y", y, 2);
  const Sequences sequences(check, "offsets", offsets, x);
  check_count(check, "weights", std::ssize(weights), sequences);
  for (std::size_t s = 0; s < weights.size(); ++s) {
    if (weights[s] == nullptr) fail(ErrorCode::invalid_argument, "ragged_linear: weights[{}] is null", s);
    check_layer(check, x, *weights[s], y, options);
  }
  const Index n = y.shape(1);
  check.shape("y", y, {x.shape(0), n});
  if (options.bias)
    check.shape("the bias", options.bias, options.bias.rank() == 2 ? Dims{sequences.count(), n} : Dims{n});
  if (y.size() == 0) return;

  const ContiguousBias bias(options.bias, context);
  const Scratch scratch(std::ssize(weights) * Index{sizeof(Panels)});
  auto* panels = scratch.data<Panels>();
  for (std::size_t s = 0; s < weights.size(); ++s)
    std::construct_at(panels + s, panels_of(*weights[s], check.operation()));
  const JobsFrom products(sequences.count(), [&](Index s) {
    return Job{{.m = sequences.length(s),
                .n = n,
                .k = x.shape(1),
                .a = Matrix::of(x).from(x.size() == 0 ? 0 : sequences.start(s), 0),
                .b = {},
                .c = Matrix::of(y).from(sequences.start(s), 0),
                .epilogue = epilogue_of(options, bias.row(s)),
                .packed = panels + s,
                .arithmetic = options.arithmetic}};
  });
  multiply(check, products, y.place(), context);
}

std::int64_t ragged_scores_size(Offsets query_offsets, Offsets key_offsets, std::int64_t heads) {
  constexpr Checks check("ragged_scores_size");
  return ScoreBlocks(check, {check, "query_offsets", query_offsets}, {check, "key_offsets", key_offsets},
                     heads)
      .total();
}

void ragged_scores(const ConstView& queries, Offsets query_offsets, const ConstView& keys,
                   Offsets key_offsets, const View& scores, const ProductOptions& options,
                   const Context& context) {
  constexpr Checks check("ragged_scores");
  const ProductTrace trace(check, options, context, queries, keys, scores);
  const ScorePairs pairs(check, "queries", queries, query_offsets, "keys", keys, key_offsets, scores);
  check_operands(check, queries, keys, scores, options, {"queries", "keys", "scores"});
  const JobsFrom products(pairs.queries.count(), [&](Index s) {
    return Job{.product = {.m = pairs.queries.length(s),
                           .n = pairs.keys.length(s),
                           .k = pairs.query_rows.width,
                           .a = pairs.query_matrix(s),
                           .b = pairs.key_matrix(s).t(),
                           .c = pairs.score_matrix(s),
                           .epilogue = epilogue_of(options)},
               .batch = pairs.over_heads(
                   {pairs.query_rows.head_stride, pairs.key_rows.head_stride, pairs.score_head_stride(s)})};
  });
  multiply(check, products, scores.place(), context);
}

void ragged_combine(const ConstView& scores, Offsets query_offsets, const ConstView& values,
                    Offsets key_offsets, const View& out, const ProductOptions& options,
                    const Context& context) {
  constexpr Checks check("ragged_combine");
  const ProductTrace trace(check, options, context, scores, values, out);
  const ScorePairs pairs(check, "out", out, query_offsets, "values", values, key_offsets, scores);
  check_operands(check, scores, values, out, options, {"scores", "values", "out"});
  const JobsFrom products(pairs.queries.count(), [&](Index s) {
    return Job{.product = {.m = pairs.queries.length(s),
                           .n = pairs.query_rows.width,
                           .k = pairs.keys.length(s),
                           .a = pairs.score_matrix(s),
                           .b = pairs.key_matrix(s),
                           .c = pairs.query_matrix(s),
                           .epilogue = epilogue_of(options)},
               .batch = pairs.over_heads(
                   {pairs.score_head_stride(s), pairs.key_rows.head_stride, pairs.query_rows.head_stride})};
  });
  multiply(check, products, out.place(), context);
}

}  // namespace oarlock
