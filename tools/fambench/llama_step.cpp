// SPDX-License-Identifier: MIT
#include "fambench/llama_step.hpp"

#include <string>
#include <utility>

#include <fmt/core.h>

#include "base/size.hpp"
#include "fambench/autograd.hpp"

namespace fam::bench {
namespace {

constexpr uint64_t kHalf = 2;  // bytes of a bf16
constexpr uint64_t kFloat = 4;
constexpr uint64_t kIndex = 8;
constexpr Processor kH100{.flops_per_nano = 450'000,
                          .bytes_per_nano = 3'000,
                          .dispatch = 2'000,
                          .alignment = 512,
                          .overlaps = true};

class Llama {
 public:
  Llama(const LlamaShape& shape, const LlamaTraining& training)
      : shape_(shape),
        tokens_(training.tokens),
        checkpointing_(training.checkpointing),
        autograd_(kH100, training.gradients, training.slice_bytes),
        ids_(autograd_.constant("input_ids", tokens_ * kIndex)),
        cos_(autograd_.constant("cos", half_bytes(shape.hidden / shape.heads))),
        sin_(autograd_.constant("sin", half_bytes(shape.hidden / shape.heads))) {}

  plan::Step step() && {
    const Tensor table =
        autograd_.parameter("embed_tokens", shape_.vocabulary * shape_.hidden * kHalf);
    Tensor x = autograd_.apply(
        {"embedding", {table, ids_}, half_bytes(shape_.hidden), {{{table}, {ids_}}}});
    for (uint64_t index = 0; index < shape_.layers; ++index) {
      const auto body = [&] { return layer(fmt::format("layers.{}.", index), x); };
      x = checkpointing_ ? autograd_.checkpoint(body) : body();
    }
    x = linear("lm_head", rms_norm("norm", x), shape_.hidden, shape_.vocabulary);
    const uint64_t logits = tokens_ * shape_.vocabulary * kFloat;
    x = unary("logits float", x, logits);
    x = autograd_.apply({"log_softmax", {x}, logits, {{{x}}}, 0, true});
    autograd_.apply({"nll_loss", {x, ids_}, kFloat, {{{x}, {x, ids_}}}});
    return std::move(autograd_).finish();
  }

 private:
  [[nodiscard]] uint64_t half_bytes(uint64_t width) const { return tokens_ * width * kHalf; }

  Tensor unary(std::string name, Tensor x, uint64_t bytes, Tensors saved = {}) {
    return autograd_.apply({std::move(name), {x}, bytes, {{{x}, std::move(saved)}}});
  }

  Tensor product(std::string name, Tensor a, Tensor b, uint64_t bytes) {
    return autograd_.apply({std::move(name), {a, b}, bytes, {{{a}, {b}}, {{b}, {a}}}});
  }

  Tensor linear(const std::string& name, Tensor x, uint64_t from, uint64_t to) {
    const Tensor weight = autograd_.parameter(name + ".weight", from * to * kHalf);
    const uint64_t flops = 2 * tokens_ * from * to;
    return autograd_.apply({name,
                            {x, weight},
                            half_bytes(to),
                            {{{weight}, {x}, flops}, {{x}, {weight}, flops}},
                            flops});
  }

  // It computes in 32-bit floats, one kernel for each line of its Python.
  Tensor rms_norm(const std::string& name, Tensor x) {
    const uint64_t wide = tokens_ * shape_.hidden * kFloat;
    const uint64_t column = tokens_ * kFloat;
    x = unary(name + " float", x, wide);
    Tensor scale = unary(name + " mean", unary(name + " pow", x, wide, {x}), column);
    scale = autograd_.apply({name + " add", {scale}, column});
    scale = autograd_.apply({name + " rsqrt", {scale}, column, {{{scale}}}, 0, true});
    x = unary(name + " half", product(name + " mul", x, scale, wide), half_bytes(shape_.hidden));
    return product(name, autograd_.parameter(name + ".weight", shape_.hidden * kHalf), x,
                   half_bytes(shape_.hidden));
  }

  Tensor rotate(const std::string& name, Tensor x, uint64_t bytes) {
    const Tensor straight = autograd_.apply({name + " cos", {x, cos_}, bytes, {{{x}, {cos_}}}});
    const Tensor half = unary(name + " neg", x, bytes / 2);
    Tensor turned = autograd_.apply({name + " cat", {half, x}, bytes, {{{half}}, {{x}}}});
    turned = autograd_.apply({name + " sin", {turned, sin_}, bytes, {{{turned}, {sin_}}}});
    return autograd_.apply({name + " rotated", {straight, turned}, bytes});
  }

  Tensor attention(const std::string& name, Tensor x) {
    const uint64_t hidden = shape_.hidden;
    const uint64_t narrow = hidden / shape_.heads * shape_.kv_heads;
    Tensor q = linear(name + "q_proj", x, hidden, hidden);
    Tensor k = linear(name + "k_proj", x, hidden, narrow);
    const Tensor v = linear(name + "v_proj", x, hidden, narrow);
    q = rotate(name + "q", q, half_bytes(hidden));
    k = rotate(name + "k", k, half_bytes(narrow));
    // The causal mask halves two products in forward, and five in backward.
    const uint64_t flops = tokens_ * tokens_ * hidden;
    x = autograd_.apply({name + "sdpa",
                         {q, k, v},
                         half_bytes(hidden),
                         {{{q, k, v}, {q, k, v}, 5 * flops}},
                         2 * flops,
                         true});
    return linear(name + "o_proj", x, hidden, hidden);
  }

  Tensor mlp(const std::string& name, Tensor x) {
    const uint64_t wide = half_bytes(shape_.mlp);
    Tensor gate = linear(name + "gate_proj", x, shape_.hidden, shape_.mlp);
    gate = unary(name + "silu", gate, wide, {gate});
    const Tensor up = linear(name + "up_proj", x, shape_.hidden, shape_.mlp);
    return linear(name + "down_proj", product(name + "gated", gate, up, wide), shape_.mlp,
                  shape_.hidden);
  }

  Tensor layer(const std::string& name, Tensor x) {
    const uint64_t bytes = half_bytes(shape_.hidden);
    Tensor y = attention(name, rms_norm(name + "input_layernorm", x));
    x = autograd_.apply({name + "attention residual", {x, y}, bytes});
    y = mlp(name, rms_norm(name + "post_attention_layernorm", x));
    return autograd_.apply({name + "mlp residual", {x, y}, bytes});
  }

  LlamaShape shape_;
  uint64_t tokens_;
  bool checkpointing_;
  Autograd autograd_;
  Tensor ids_;
  Tensor cos_;
  Tensor sin_;
};

}  // namespace

plan::Step llama_step(const LlamaShape& shape, const LlamaTraining& training) {
  return Llama(shape, training).step();
}

plan::Step with_pcie_link(plan::Step step, uint64_t budget) {
  constexpr plan::Path kPath{.bandwidth = 50e9, .latency = 2'000};
  step.tiers = {{.name = "HBM", .budget = budget}, {"DDR", 90 * base::kGiB, 0, kPath, kPath}};
  return step;
}

}  // namespace fam::bench
