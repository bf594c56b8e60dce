#pragma once

#include <numeric>
#include <span>

#include "checkpoint.hpp"

/// A Llama-family decoder for one sequence.
class Llama {
  using Tensor = oarlock::Tensor;
  using View = oarlock::View;

 public:
  Llama(const Checkpoint& file, oarlock::Arithmetic arithmetic, oarlock::Storage cache, Index capacity)
      : arithmetic_(arithmetic),
        width_(file.width),
        heads_(file.heads),
        key_heads_(file.key_heads),
        head_size_(file.head_size),
        eps_(file.eps),
        frequencies_(file.frequencies),
        interleaves_pairs_(file.interleaves_pairs()),
        embedding_(file.weight("token_embd.weight")),
        final_norm_(file.vector("output_norm.weight")),
        logits_(oarlock::DType::f32, {embedding_.layout().outputs}) {
    if (capacity > file.context)
      throw std::runtime_error("the model has " + std::to_string(file.context) + " positions, but " +
                               std::to_string(capacity) + " are needed");
    if (file.has("output.weight")) output_ = file.weight("output.weight");
    for (Index number = 0; number < file.blocks; ++number) {
      const std::string block = "blk." + std::to_string(number) + ".";
      const auto dense = [&](const char* layer) {
        return Dense{file.weight(block + layer + ".weight"), file.vector(block + layer + ".bias")};
      };
      blocks_.push_back({file.vector(block + "attn_norm.weight"),
                         dense("attn_q"),
                         dense("attn_k"),
                         dense("attn_v"),
                         dense("attn_output"),
                         file.vector(block + "ffn_norm.weight"),
                         dense("ffn_gate"),
                         dense("ffn_up"),
                         dense("ffn_down"),
                         {key_heads_, head_size_, capacity, cache}});
    }
  }

  /// Adds tokens to the sequence.
  void read(std::span<const Index> tokens) {
    const Index count = std::ssize(tokens), all_heads = heads_ + 2 * key_heads_;
    const auto rows = [&](Index columns) { return Tensor(oarlock::DType::f32, {count, columns}); };
    if (x_.rank() == 0 || x_.shape(0) != count) {
      x_ = rows(width_), normed_ = rows(width_), qkv_ = rows(all_heads * head_size_),
      mixed_ = rows(heads_ * head_size_);
      hidden_ = rows(blocks_[0].up.weight.layout().outputs);
    }
    std::vector<Index> positions(tokens.size());
    std::iota(positions.begin(), positions.end(), blocks_[0].cache.size());

    // q, k and v lie side by side. The layers write them token by token, and attention reads them head by
    // head.
    const auto columns = [&](Index first, Index heads) {
      return qkv_.view().slice(1, first * head_size_, (first + heads) * head_size_);
    };
    const auto by_head = [&](const View& view) {
      return view.reshape({count, view.shape(1) / head_size_, head_size_}).swap_axes(0, 1);
    };
    const View q = columns(0, heads_), k = columns(heads_, key_heads_),
               v = columns(heads_ + key_heads_, key_heads_);
    const View queries = by_head(q), keys = by_head(k), values = by_head(v), mixed = by_head(mixed_);
    const View turned = by_head(columns(0, heads_ + key_heads_));
    const oarlock::RopeOptions rotation{.frequencies = oarlock::view(frequencies_),
                                        .interleaved = interleaves_pairs_};

    gather_rows(embedding_, oarlock::view(tokens), x_);
    for (Block& block : blocks_) {
      rms_norm(x_, block.attention_norm, normed_, {eps_});
      multi_linear(normed_, std::array{into(q, block.q), into(k, block.k), into(v, block.v)});
      rope(turned, oarlock::view(positions), turned, rotation);
      block.cache.append(keys, values);
      attention(queries, block.cache, mixed, {.causal = true});
      add_to_x(mixed_, block.out);

      rms_norm(x_, block.feed_norm, normed_, {eps_});
      gated_linear(normed_, block.gate.weight, block.up.weight, hidden_,
                   {oarlock::Activation::silu, arithmetic_, block.gate.bias, block.up.bias});
      add_to_x(hidden_, block.down);
    }
  }

  /// For the token after the last that was read.
  const Tensor& logits() {
    const View last = normed_.view().select(0, 0);
    rms_norm(x_.view().select(0, x_.shape(0) - 1), final_norm_, last, {eps_});
    linear(last, output_.bytes().empty() ? embedding_ : output_, logits_, {.arithmetic = arithmetic_});
    return logits_;
  }

  void forget() {
    for (Block& block : blocks_) block.cache.truncate(0);
  }

 private:
  struct Dense {
    oarlock::PackedWeight weight;
    Tensor bias;
  };
  struct Block {
    Tensor attention_norm;
    Dense q, k, v, out;
    Tensor feed_norm;
    Dense gate, up, down;
    oarlock::KeyValueCache cache;
  };

  oarlock::LinearLayer into(const View& y, const Dense& layer) const {
    return {&layer.weight, y, {.bias = layer.bias, .arithmetic = arithmetic_}};
  }

  void add_to_x(const Tensor& input, const Dense& layer) {
    linear(input, layer.weight, x_, {.bias = layer.bias, .beta = 1, .arithmetic = arithmetic_});
  }

  oarlock::Arithmetic arithmetic_;
  Index width_, heads_, key_heads_, head_size_;
  double eps_;
  std::vector<double> frequencies_;
  bool interleaves_pairs_;
  oarlock::PackedWeight embedding_, output_;
  Tensor final_norm_, logits_;
  std::vector<Block> blocks_;
  Tensor x_, normed_, qkv_, mixed_, hidden_;
};
