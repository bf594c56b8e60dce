#pragma once

#include <numeric>
#include <span>

#include "checkpoint.hpp"

/// A Llama-family decoder for one sequence.
class Llama {
  using Tensor = oarlock::Tensor;
  using View = oarlock::View;

 public:
  Llama(const std::string& path, oarlock::Arithmetic arithmetic, oarlock::Storage cache, Index capacity)
      : file_(path, arithmetic),
        arithmetic_(arithmetic),
        width_(file_.size("embedding_length", "hidden_size")),
        heads_(file_.size("attention.head_count", "num_attention_heads")),
        key_heads_(file_.size("attention.head_count_kv", "num_key_value_heads", heads_)),
        head_size_(file_.size("attention.key_length", "head_dim", std::floor(1.0 * width_ / heads_))),
        eps_(file_.number("attention.layer_norm_rms_epsilon", "rms_norm_eps")),
        frequencies_(file_.rotary_frequencies(head_size_)),
        embedding_(file_.weight("token_embd.weight", "model.embed_tokens.weight")),
        final_norm_(gain("output_norm", "model.norm")),
        logits_(oarlock::DType::f32, {embedding_.layout().outputs}) {
    if (const Index context = file_.size("context_length", "max_position_embeddings"); capacity > context)
      throw std::runtime_error("the model has " + std::to_string(context) + " positions, but " +
                               std::to_string(capacity) + " are needed");
    if (file_.has("output.weight", "lm_head.weight"))
      output_ = file_.weight("output.weight", "lm_head.weight");
    for (Index number = 0; number < file_.size("block_count", "num_hidden_layers"); ++number) {
      const std::string gguf = "blk." + std::to_string(number) + ".",
                        name = "model.layers." + std::to_string(number) + ".";
      blocks_.push_back({gain(gguf + "attn_norm", name + "input_layernorm"),
                         dense(gguf + "attn_q", name + "self_attn.q_proj"),
                         dense(gguf + "attn_k", name + "self_attn.k_proj"),
                         dense(gguf + "attn_v", name + "self_attn.v_proj"),
                         dense(gguf + "attn_output", name + "self_attn.o_proj"),
                         gain(gguf + "ffn_norm", name + "post_attention_layernorm"),
                         dense(gguf + "ffn_gate", name + "mlp.gate_proj"),
                         dense(gguf + "ffn_up", name + "mlp.up_proj"),
                         dense(gguf + "ffn_down", name + "mlp.down_proj"),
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
                                        .interleaved = file_.interleaves_pairs()};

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

  Dense dense(const std::string& gguf, const std::string& name) const {
    return {file_.weight(gguf + ".weight", name + ".weight"), file_.vector(gguf + ".bias", name + ".bias")};
  }

  Tensor gain(const std::string& gguf, const std::string& name) const {
    if (!file_.has(gguf + ".weight", name + ".weight"))
      throw std::runtime_error("the model lacks its " + name);
    return file_.vector(gguf + ".weight", name + ".weight");
  }

  oarlock::LinearLayer into(const View& y, const Dense& layer) const {
    return {&layer.weight, y, {.bias = layer.bias, .arithmetic = arithmetic_}};
  }

  void add_to_x(const Tensor& input, const Dense& layer) {
    linear(input, layer.weight, x_, {.bias = layer.bias, .beta = 1, .arithmetic = arithmetic_});
  }

  Checkpoint file_;
  oarlock::Arithmetic arithmetic_;
  Index width_, heads_, key_heads_, head_size_;
  double eps_;
  std::vector<double> frequencies_;
  oarlock::PackedWeight embedding_, output_;
  Tensor final_norm_, logits_;
  std::vector<Block> blocks_;
  Tensor x_, normed_, qkv_, mixed_, hidden_;
};
