#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "oarlock/oarlock.hpp"
#include "product_data.hpp"

namespace bench {
namespace {

using namespace oarlock;

struct Views {
  /// With a leading batch axis.
  explicit Views(const ProductData& d) {
    const DType input = d.type == "f64"    ? DType::f64
                        : d.type == "bf16" ? DType::bf16
                        : d.type == "int8" ? DType::i8
                                           : DType::f32;
    const DType output = input == DType::i8 ? DType::i32 : input == DType::bf16 ? DType::f32 : input;
    a = ConstView(d.a<char>(), input == DType::i8 ? DType::u8 : input,
                  d.ta ? Dims{d.count, d.k, d.m} : Dims{d.count, d.m, d.k});
    b = ConstView(d.b<char>(), input, d.tb ? Dims{d.count, d.n, d.k} : Dims{d.count, d.k, d.n});
    c = View(d.c<char>(), output, {d.count, d.m, d.n});
    if (d.ta) a = a.t();
    if (d.tb) b = b.t();
  }

  ConstView a, b;
  View c;
};

/// The weight in the layout that GGUF's Q4_K or Q6_K is given. Its values lie within ±1, so one scale serves.
PackedWeight like_k_quant(const ConstView& weight, Storage storage) {
  const bool has_offsets = storage == Storage::int4;
  const Index outputs = weight.shape(0), inputs = weight.shape(1), group = has_offsets ? 32 : 16;
  const float step = has_offsets ? 2.0F / 15 : 1.0F / 31;
  Tensor values(has_offsets ? DType::u8 : DType::i8, weight.shape());
  std::transform(weight.data<float>(), weight.data<float>() + weight.size(),
                 static_cast<std::int8_t*>(values.data()), [&](float value) {
                   return static_cast<std::int8_t>(std::lrint((value + (has_offsets ? 1 : 0)) / step));
                 });
  const std::int8_t one = 1;
  const Float16 factors[] = {Float16(step), Float16(-1.0F)};
  const ConstView ones = view(&one, {}).broadcast_to({outputs, inputs / group});
  const auto all = [&](const Float16& factor) {
    return view(&factor, {}).broadcast_to({outputs, (inputs + 255) / 256});
  };
  QuantizedWeight parts{.values = values, .scales = ones, .scale_factors = all(factors[0])};
  if (has_offsets) {
    parts.offsets = ones;
    parts.offset_factors = all(factors[1]);
  }
  return pack_quantized(parts, {.storage = storage, .group_size = group, .scale_type = ScaleType::two_level});
}

PackedWeight weight_for(const Case& wanted, const ConstView& weight) {
  const Storage storage = storage_named(wanted.word("storage", "as_given"));
  if (wanted.word("scales") == "two_level") return like_k_quant(weight, storage);
  // The suites' cases of int8 with no group stand for one scale an output.
  const Index group = wanted.number("group");
  return pack(weight,
              {.storage = storage, .group_size = group == 0 && storage == Storage::int8 ? -1 : group});
}

/// Copies of the weight, kept while only the rows change: making them takes longer than timing.
std::vector<const PackedWeight*> copies_for(Case wanted, const ProductData& data, const ConstView& weight) {
  static std::map<std::string, std::string> made_for;
  static std::vector<PackedWeight> copies;
  wanted.fields.erase("m");
  if (std::exchange(made_for, wanted.fields) != wanted.fields) {
    copies.clear();
    copies.push_back(weight_for(wanted, weight));
    while (std::ssize(copies) < data.copies(std::ssize(copies[0].bytes())))
      copies.push_back(copies[0].clone());
  }
  std::vector<const PackedWeight*> pointers;
  pointers.reserve(copies.size());
  for (const PackedWeight& copy : copies) pointers.push_back(&copy);
  return pointers;
}

/// `storage` and `group` narrow an f32 weight. `activation=gelu` adds a bias too, and is checked only without
/// them.
Trial packed(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const Views views(*data);
  const ConstView x = views.a.select(0, 0);
  const View y = views.c.select(0, 0);
  auto extras = std::make_shared<std::vector<Tensor>>();
  LinearOptions options;
  if (data->type == "bf16") options.arithmetic = Arithmetic::bf16;
  if (wanted.fields.contains("arithmetic")) options.arithmetic = arithmetic_named(wanted.word("arithmetic"));

  auto weights = copies_for(wanted, *data, views.b.select(0, 0).t());
  if (wanted.word("activation") == "gelu") {
    linear(x, *weights[0], y, options);
    options.bias = extras->emplace_back(Tensor::zeros(y.dtype(), {data->n}));
    options.activation = Activation::gelu;
    return {{in_rotation(std::move(weights),
                         [=, keep = extras](const PackedWeight* w) { linear(x, *w, y, options); })},
            [data, error = data->error()] { return error; }};
  }
  return trial_of(data, {in_rotation(std::move(weights), [=, keep = extras](const PackedWeight* w) {
                    linear(x, *w, y, options);
                  })});
}

/// The same product as gemm's, with b packed as a weight [k, n].
Trial backward(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const Views views(*data);
  const auto weight = std::make_shared<PackedWeight>(pack(views.b.select(0, 0)));
  return trial_of(data, {[weight, dy = views.a.select(0, 0), dx = views.c.select(0, 0)] {
                    linear_transposed(dy, *weight, dx);
                  }});
}

/// Packs b again in place, or with copy=1 copies its bytes.
Trial repacking(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const Views views(*data);
  const ConstView source = views.b.select(0, 0).t();
  const auto weight = std::make_shared<PackedWeight>(pack(source));
  const auto error = [=] {
    linear(views.a, *weight, views.c);
    return data->error();
  };
  if (wanted.number("copy") == 0) return {{[=] { repack(source, *weight); }}, error};
  const auto target = std::make_shared<Tensor>(source.dtype(), source.shape());
  return {{[=] {
            std::memcpy(target->data(), source.data(),
                        static_cast<std::size_t>(source.size()) * size_of(source.dtype()));
          }},
          error};
}

Trial one_product(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const Views views(*data);
  if (wanted.number("prepared") != 0) {
    return trial_of(data, {[product = PreparedProduct(views.a, views.b, views.c), a = views.a.data(),
                            b = views.b.data(), c = views.c.data()] { product.run(a, b, c); }});
  }
  return trial_of(data, {[a = views.a.select(0, 0), b = views.b.select(0, 0), c = views.c.select(0, 0)] {
                    gemm(a, b, c);
                  }});
}

Trial batch(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  return trial_of(data, {[views = Views(*data)] { matmul(views.a, views.b, views.c); }});
}

Trial ragged(const Case& wanted) {
  const auto data = std::make_shared<ProductData>(wanted);
  const ProductData& d = *data;
  const Views views(d);
  const DType dtype = views.c.dtype();
  const ConstView x(d.a<char>(), dtype, {d.a_rows.back(), d.k});
  if (!d.scores) {
    const View y(d.c<char>(), dtype, {d.a_rows.back(), d.n});
    return trial_of(data, {[=] { ragged_matmul(x, data->a_rows, views.b, y); }});
  }
  const ConstView keys(d.b<char>(), dtype, {d.b_rows.back(), d.k});
  const View scores(d.c<char>(), dtype, {ragged_scores_size(d.a_rows, d.b_rows)});
  return trial_of(data, {[=] { ragged_scores(x, data->a_rows, keys, data->b_rows, scores); }});
}

const Operation operations[] = {{"packed", packed},    {"backward", backward}, {"pack", repacking},
                                {"gemm", one_product}, {"batch", batch},       {"ragged", ragged}};

}  // namespace

std::string about() {
  return "Oarlock " + std::string(version()) + ", " + std::string(name_of(Context().isa()));
}

}  // namespace bench
