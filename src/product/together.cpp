// Several layers on one a, in one waking of the threads.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "core/memory.hpp"
#include "kernels/vector.hpp"
#include "product/execution.hpp"
#include "product/shared_rows.hpp"
#include "threads/parallel.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

struct Layer {
  Product product;
  Plan plan;
  bool reversed;
  /// Null if a is read where it lies. It is the layer's own, or that of an earlier one.
  SharedRows* a = nullptr;
  std::optional<SharedRows> own_a = {};

  void run(const Part& part, const Matrix& c, Isa isa) const {
    const StagedRows staged = a != nullptr ? a->ready() : StagedRows{};
    run_task(product, plan, {part, c, product.epilogue_from(part.column), staged, reversed}, isa);
  }
};

/// Layers with their plans, and the copies of a that they share.
class Layers {
 public:
  Layers(std::span<const Product> products, bool are_gated, const ContextState& context)
      : memory_(std::ssize(products) * Index{sizeof(Layer)}),
        layers_(memory_.data<Layer>(), products.size()),
        staged_(plan_all(products, are_gated, context)) {
    std::byte* next = staged_.data();
    for (Layer& layer : layers_) {
      if (!layer.plan.partition.shares_a) continue;
      Layer& first = first_alike(layer);
      if (&first == &layer) {
        layer.own_a.emplace(layer.product, layer.plan.method, next, context.isa);
        next += SharedRows::bytes(layer.product, layer.plan.method);
      }
      layer.a = std::addressof(*first.own_a);  // NOLINT(bugprone-unchecked-optional-access)
    }
  }

  std::span<const Layer> all() const { return layers_; }

 private:
  /// Returns the bytes of the copies.
  Index plan_all(std::span<const Product> products, bool are_gated, const ContextState& context) {
    Index bytes = 0;
    for (std::size_t index = 0; index < products.size(); ++index) {
      const Product& product = products[index];
      const Plan plan = plan_layer(product, are_gated, index > 0 && are_gated ? &layers_[0].plan : nullptr,
                                   context, available_threads(context));
      if (context.is_traced) Trace::planned(describe(plan));
      Layer& layer = *new (&layers_[index]) Layer{product, plan, walks_backwards(product, plan.method)};
      if (plan.partition.shares_a && &first_alike(layer) == &layer)
        bytes += SharedRows::bytes(product, plan.method);
    }
    return bytes;
  }

  Layer& first_alike(const Layer& layer) const {
    return *std::ranges::find_if(layers_, [&](const Layer& other) {
      return other.plan.partition.shares_a &&
             stage_alike(other.product, other.plan.method, layer.product, layer.plan.method);
    });
  }

  Scratch memory_;
  std::span<Layer> layers_;
  Scratch staged_;
};

/// Calls `multiply(products)` on bands of rows that are low enough to stage whole.
template <class Multiply>
void for_each_band(std::span<const Product> products, const Multiply& multiply) {
  const Product& first = products.front();
  const Index most =
      std::max(tuning::most_shared_a_bytes / (first.k * bytes_of(first.sums())), tuning::least_band);
  if (first.m <= most) return multiply(products);
  const Scratch memory(std::ssize(products) * Index{sizeof(Product)});
  const std::span bands(memory.data<Product>(), products.size());
  const Index count = ceil_div(first.m, most);
  for (Index band = 0; band < count; ++band) {
    const Index row = even_split(first.m, count, band);
    std::ranges::transform(products, bands.begin(), [&](Product product) {
      product.m = even_split(first.m, count, band + 1) - row;
      product.a = product.a.from(row, 0);
      product.c = product.c.from(row, 0);
      return product;
    });
    multiply(bands);
  }
}

void run_together(std::span<const Product> products, const ContextState& context) {
  const Layers layers(products, false, context);
  Index items = 0;
  double cycles = 0;
  for (const Layer& layer : layers.all()) {
    items += items_of(layer.plan.partition);
    cycles += layer.plan.method.cycles;
  }
  parallel_for(context, threads_for(context, cycles, tuning::cycles_per_thread), items, [&](Index item) {
    const Layer* layer = layers.all().data();
    for (; item >= items_of(layer->plan.partition); ++layer) item -= items_of(layer->plan.partition);
    const Index index = part_of_item(layer->plan.partition, item, layer->reversed);
    if (index < 0) return;
    const Part part = part_of(layer->product, layer->plan.method, layer->plan.partition, index);
    layer->run(part, layer->product.c.from(part.row, part.column), context.isa);
  });
}

/// Writes gate times up for a part, a piece at a time.
void run_gated_part(const Layer& gate, const Layer& up, const Part& part, const Matrix& y, Isa isa) {
  const DType sums = gate.product.sums();
  const auto [rows, columns] = gated_piece(part);
  const Index stride = padded_bytes(columns * bytes_of(sums));
  const Scratch scratch(2 * rows * stride);
  const Matrix gates{scratch.data(), sums, stride / bytes_of(sums), 1};
  const Matrix ups = gates.from(rows, 0);
  const kernels::MapRun multiply = kernels::vector_kernels(isa, sums)[kernels::Map::mul];
  const bool writes_y = y.dtype == sums && y.column_stride == 1;
  for (Index row = part.row; row < part.row + part.rows; row += rows) {
    for (Index column = part.column; column < part.column + part.columns; column += columns) {
      const Part piece{row,       std::min(rows, part.row + part.rows - row),
                       column,    std::min(columns, part.column + part.columns - column),
                       part.step, part.depth};
      gate.run(piece, gates, isa);
      up.run(piece, ups, isa);
      const Matrix out = writes_y ? y.from(row, column) : gates;
      for (Index r = 0; r < piece.rows; ++r)
        multiply(gates.from(r, 0).data, ups.from(r, 0).data, out.from(r, 0).data, piece.columns, 0);
      if (!writes_y) copy_matrix(isa, gates, y.from(row, column), piece.rows, piece.columns);
    }
  }
}

}  // namespace

void multiply_together(std::span<const Product> layers, const ContextState& context) {
  if (layers.empty() || layers.front().m == 0) return;
  if (std::ranges::any_of(layers,
                          [](const Product& layer) { return layer.n == 0 || ignores_inputs(layer); })) {
    for (const Product& layer : layers) multiply_native(layer, {}, context);
    return;
  }
  for_each_band(layers, [&](std::span<const Product> band) { run_together(band, context); });
}

void multiply_gated(const Product& gate, const Product& up, const ContextState& context) {
  if (gate.m == 0 || gate.n == 0) return;
  if (gate.k == 0) return multiply_gated(without_inputs(gate), without_inputs(up), context);
  for_each_band(std::array{gate, up}, [&](std::span<const Product> band) {
    std::array into_scratch{band[0], band[1]};
    for (Product& product : into_scratch) product.c = {nullptr, product.sums(), 0, 1};
    const Layers layers(into_scratch, true, context);
    const Layer& first = layers.all()[0];
    const Partition& partition = first.plan.partition;
    parallel_for(context, partition.threads, items_of(partition), [&](Index item) {
      const Index index = part_of_item(partition, item, first.reversed);
      if (index < 0) return;
      run_gated_part(first, layers.all()[1], part_of(first.product, first.plan.method, partition, index),
                     band[0].c, context.isa);
    });
  });
}

}  // namespace oarlock
