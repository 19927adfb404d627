// SPDX-License-Identifier: MIT
#include "fambench/llama_step.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "base/size.hpp"
#include "fambench/step_builder.hpp"

namespace fam::bench {
namespace {

using plan::Access;
using Uses = std::vector<plan::Use>;

constexpr uint64_t kHalf = 2;  // bytes of a bf16
constexpr uint64_t kFloat = 4;
constexpr uint64_t kIndex = 8;
constexpr Processor kH100{.flops_per_nano = 450'000,
                          .bytes_per_nano = 3'000,
                          .dispatch = 2'000,
                          .alignment = 512,
                          .overlaps = true};

Uses uses_of(const Tensors& tensors, Access access, Uses more = {}) {
  for (const Tensor tensor : tensors) {
    more.push_back({tensor, access});
  }
  return more;
}

// One kernel of a backward pass. It reads its forward operator's gradient and `saved`, and makes
// the gradients of `targets`.
struct Derivative {
  Tensors targets;
  Tensors saved;
  uint64_t flops = 0;
};

struct Kernel {
  std::string name;
  Tensors inputs;
  uint64_t bytes = 0;  // of its output
  // With none, the output's gradient goes to the inputs as it is, as in a sum.
  std::vector<Derivative> backward;
  uint64_t flops = 0;
  bool saves_output = false;
};

// The passes of torch.optim.AdamW with foreach=True, over one slice of the parameters.
void adamw(StepBuilder& builder, const Tensors& weights, const Tensors& gradients) {
  const auto like_weights = [&](const char* suffix, auto make) {
    Tensors made;
    for (const Tensor weight : weights) {
      const plan::Block model = builder.step().blocks[weight];
      made.push_back((builder.*make)(model.label + suffix, model.size));
    }
    return made;
  };
  const auto pass = [&](const char* name, const Tensors& written, Uses read = {}) {
    builder.run(name, 0, uses_of(written, Access::kWrite, std::move(read)));
  };
  const Tensors means = like_weights(" exp_avg", &StepBuilder::lasting);
  const Tensors squares = like_weights(" exp_avg_sq", &StepBuilder::lasting);
  pass("_foreach_mul_", weights);
  pass("_foreach_lerp_", means, uses_of(gradients, Access::kRead));
  pass("_foreach_mul_", squares);
  pass("_foreach_addcmul_", squares, uses_of(gradients, Access::kRead));
  const Tensors roots = like_weights(" denominator", &StepBuilder::block);
  builder.run("_foreach_sqrt", 0,
              uses_of(roots, Access::kOverwrite, uses_of(squares, Access::kRead)));
  pass("_foreach_div_", roots);
  pass("_foreach_add_", roots);
  pass("_foreach_addcdiv_", weights, uses_of(means, Access::kRead, uses_of(roots, Access::kRead)));
}

// Runs kernels, and later their derivatives in reverse.
class Autograd {
 public:
  explicit Autograd(const LlamaTraining& training) : training_(training), builder_(kH100) {}

  Tensor constant(std::string name, uint64_t bytes) {
    const Tensor made = builder_.block(name, bytes);
    builder_.run(std::move(name), 0, {{made, Access::kOverwrite}});
    return made;
  }

  Tensor parameter(std::string name, uint64_t elements) {
    return parameters_.emplace_back(builder_.lasting(std::move(name), elements * kHalf));
  }

  Tensor apply(Kernel kernel) {
    const Tensor output = launch(kernel);
    nodes_.push_back({std::move(kernel), output});
    return output;
  }

  // The kernels that `body` applies keep nothing for their derivatives, and run again for them.
  template <typename Body>
  Tensor checkpoint(Body body) {
    const size_t first = nodes_.size();
    const Tensor output = body();
    nodes_.back().recompute_from = first;
    return output;
  }

  // The last kernel's output is the loss.
  plan::Step finish() && {
    gradients_[nodes_.back().output] = constant("ones_like", kFloat);
    for (size_t index = nodes_.size(); index-- > 0;) {
      if (const auto first = nodes_[index].recompute_from) {
        recompute(std::span(nodes_).subspan(*first, index + 1 - *first));
      }
      differentiate(nodes_[index]);
    }
    if (training_.gradients != GradientsFreed::kInBackward) {
      optimize();
    }
    return std::move(builder_.step());
  }

 private:
  struct Node {
    Kernel kernel;
    Tensor output;
    std::optional<size_t> recompute_from;
  };

  uint64_t size_of(Tensor tensor) { return builder_.step().blocks[tensor].size; }

  // Reads them, or what has been recomputed in their place.
  [[nodiscard]] Uses reads(const Tensors& tensors) const {
    Uses uses;
    for (const Tensor tensor : tensors) {
      const auto again = recomputed_.find(tensor);
      uses.push_back({again == recomputed_.end() ? tensor : again->second});
    }
    return uses;
  }

  Tensor launch(const Kernel& kernel) {
    const Tensor output = builder_.block(kernel.name, kernel.bytes);
    builder_.run(kernel.name, kernel.flops,
                 uses_of({output}, Access::kOverwrite, reads(kernel.inputs)));
    return output;
  }

  // As PyTorch does, it stops once it has all that the derivatives read.
  void recompute(std::span<const Node> nodes) {
    std::set<Tensor> saved;
    for (const Node& node : nodes) {
      for (const Derivative& derivative : node.kernel.backward) {
        saved.insert(derivative.saved.begin(), derivative.saved.end());
      }
    }
    while (!nodes.back().kernel.saves_output && !saved.contains(nodes.back().output)) {
      nodes = nodes.first(nodes.size() - 1);
    }
    for (const Node& node : nodes) {
      recomputed_[node.output] = launch(node.kernel);
    }
  }

  void differentiate(const Node& node) {
    const Kernel& kernel = node.kernel;
    const Tensor incoming = gradients_.at(node.output);
    std::vector<std::pair<Tensor, Tensor>> results;  // an input and its gradient
    for (const Tensor input : kernel.backward.empty() ? kernel.inputs : Tensors{}) {
      results.emplace_back(input, incoming);
    }
    for (Derivative derivative : kernel.backward) {
      derivative.saved.insert(derivative.saved.end(), kernel.saves_output ? 1 : 0, node.output);
      Uses uses = uses_of({incoming}, Access::kRead, reads(derivative.saved));
      for (const Tensor target : derivative.targets) {
        uses.push_back(
            {results.emplace_back(target, new_gradient(target)).second, Access::kOverwrite});
      }
      builder_.run(kernel.name + " backward", derivative.flops, std::move(uses));
    }
    for (const auto& [input, gradient] : results) {
      accumulate(input, gradient);
    }
  }

  Tensor new_gradient(Tensor tensor) {
    return builder_.block(builder_.step().blocks[tensor].label + " gradient", size_of(tensor));
  }

  void accumulate(Tensor tensor, Tensor gradient) {
    const auto [entry, first] = gradients_.try_emplace(tensor, gradient);
    if (!first) {
      const Tensor earlier = std::exchange(entry->second, new_gradient(tensor));
      builder_.run("add", 0, {{entry->second, Access::kOverwrite}, {earlier}, {gradient}});
    }
    // No parameter is used twice, so its first gradient is complete.
    if (builder_.step().blocks[tensor].lasts() &&
        training_.gradients == GradientsFreed::kInBackward) {
      adamw(builder_, {tensor}, {gradient});
    }
  }

  void optimize() {
    for (auto next = parameters_.begin(); next != parameters_.end();) {
      Tensors weights;
      Tensors gradients;
      uint64_t bytes = 0;
      while (next != parameters_.end() &&
             (bytes == 0 || bytes + size_of(*next) <= training_.slice_bytes)) {
        bytes += size_of(*next);
        gradients.push_back(gradients_.at(*next));
        weights.push_back(*next++);
      }
      adamw(builder_, weights, gradients);
    }
    plan::Step& step = builder_.step();
    for (const Tensor weight : parameters_) {
      step.blocks[gradients_.at(weight)].dies =
          training_.gradients == GradientsFreed::kAtEnd ? step.operators.size() - 1 : 0;
    }
  }

  LlamaTraining training_;
  StepBuilder builder_;
  Tensors parameters_;
  std::vector<Node> nodes_;
  std::map<Tensor, Tensor> gradients_;
  std::map<Tensor, Tensor> recomputed_;
};

class Llama {
 public:
  Llama(const LlamaShape& shape, const LlamaTraining& training)
      : shape_(shape),
        tokens_(training.tokens),
        checkpointing_(training.checkpointing),
        autograd_(training),
        ids_(autograd_.constant("input_ids", tokens_ * kIndex)),
        cos_(autograd_.constant("cos", half_bytes(shape.hidden / shape.heads))),
        sin_(autograd_.constant("sin", half_bytes(shape.hidden / shape.heads))) {}

  plan::Step step() && {
    const Tensor table = autograd_.parameter("embed_tokens", shape_.vocabulary * shape_.hidden);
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
    const Tensor weight = autograd_.parameter(name + ".weight", from * to);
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
    return product(name, autograd_.parameter(name + ".weight", shape_.hidden), x,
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
