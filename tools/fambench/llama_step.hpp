// SPDX-License-Identifier: MIT
// A synthetic training step of Llama in bf16, with the kernels and buffers of transformers'
// LlamaForCausalLM under PyTorch: SDPA, and AdamW's foreach passes in slices. Operators take the
// time that an H100 should need, at 450 TFLOP/s or 3 TB/s; nothing here was measured on one.
#pragma once

#include <cstdint>

#include "fambench/autograd.hpp"
#include "plan/step.hpp"

namespace fam::bench {

struct LlamaShape {
  uint64_t hidden = 0;
  uint64_t mlp = 0;
  uint64_t layers = 0;
  uint64_t heads = 0;
  uint64_t kv_heads = 0;
  uint64_t vocabulary = 32'000;
};

inline constexpr LlamaShape kLlama1B{2048, 8192, 16, 32, 8};
inline constexpr LlamaShape kLlama3B{3072, 8192, 28, 24, 8};
inline constexpr LlamaShape kLlama7B{4096, 14336, 32, 32, 8};

struct LlamaTraining {
  uint64_t tokens = 4096;      // in one sequence
  bool checkpointing = false;  // of each decoder layer
  GradientsFreed gradients = GradientsFreed::kAtEnd;
  uint64_t slice_bytes = uint64_t{256} << 20;  // of parameters, for each round of AdamW's passes
};

// It has no tiers yet. Sizes are multiples of 512 bytes.
plan::Step llama_step(const LlamaShape& shape = kLlama7B, const LlamaTraining& training = {});

// Gives it `budget` bytes of HBM, and 90 GiB of DDR behind a link of 50 GB/s each way.
plan::Step with_pcie_link(plan::Step step, uint64_t budget);

}  // namespace fam::bench
