// SPDX-License-Identifier: MIT
#include "step/trace.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

namespace fam::step {
namespace {

// Leaves those in `sources` and `targets` that have found no partner.
template <typename Trait>
void pair_by(Trait Trace::Block::*trait, const Trace& from, std::vector<uint32_t>& sources,
             const Trace& to, std::vector<uint32_t>& targets, std::vector<uint32_t>& partners) {
  const auto by_trait_and_age = [trait](const Trace& trace) {
    return [trait, &trace](uint32_t block) {
      return std::tuple(trace.blocks[block].*trait, trace.blocks[block].serial);
    };
  };
  std::ranges::sort(sources, {}, by_trait_and_age(from));
  std::ranges::sort(targets, {}, by_trait_and_age(to));
  auto next = targets.begin();
  for (uint32_t& source : sources) {
    const Trait wanted = from.blocks[source].*trait;
    while (next != targets.end() && to.blocks[*next].*trait < wanted) {
      ++next;
    }
    if (next != targets.end() && to.blocks[*next].*trait == wanted) {
      partners[source] = std::exchange(*next++, kNone);
      source = kNone;
    }
  }
  std::erase(sources, kNone);
  std::erase(targets, kNone);
}

// A buffer that a step leaves behind, such as a gradient, stands for the one that it inherited
// and freed. Returns that successor for each block.
std::vector<uint32_t> find_successors(const Trace& trace) {
  std::vector<uint32_t> freed;
  std::vector<uint32_t> survivors;
  for (uint32_t index = 0; index < trace.blocks.size(); ++index) {
    const bool is_freed = trace.blocks[index].freed != kNone;
    if (index < trace.inherited && is_freed) {
      freed.push_back(index);
    } else if (index >= trace.inherited && !is_freed) {
      survivors.push_back(index);
    }
  }
  return pair_alike(trace, freed, trace, std::move(survivors));
}

void translate_blocks(const Trace& trace, const std::vector<uint32_t>& successors,
                      const std::vector<std::string>* labels, std::span<const uint64_t> left_out,
                      Translation& result) {
  const auto last = static_cast<uint32_t>(trace.operators.size() - 1);
  std::vector<plan::Block>& blocks = result.step.blocks;
  result.block_of.assign(trace.blocks.size(), kNone);
  for (uint32_t index = 0; index < trace.blocks.size(); ++index) {
    const Trace::Block& traced = trace.blocks[index];
    if (successors[index] != kNone || (index < trace.inherited && traced.freed == 0) ||
        std::ranges::binary_search(left_out, traced.serial)) {
      continue;
    }
    plan::Block block{.size = traced.size, .label = labels ? (*labels)[traced.label] : ""};
    if (index >= trace.inherited) {
      block.born = std::min(traced.born, last);
      block.dies = traced.freed == kNone ? last : std::max(traced.freed, block.born + 1) - 1;
    }
    result.block_of[index] = static_cast<uint32_t>(blocks.size());
    blocks.push_back(std::move(block));
  }
  for (uint32_t index = 0; index < trace.inherited; ++index) {
    if (successors[index] != kNone) {
      result.block_of[index] = result.block_of[successors[index]];
      plan::Block& block = blocks[result.block_of[index]];
      // A block has one life at a time, so one that outlives its successor's birth is cut short.
      if (const uint32_t end = std::min(trace.blocks[index].freed, block.born); end > 0) {
        block.dies = end - 1;
      }
    }
  }
}

}  // namespace

plan::Nanos Trace::compute_time() const {
  return std::accumulate(operators.begin(), operators.end(), plan::Nanos{0},
                         [](plan::Nanos sum, const Operator& op) { return sum + op.duration; });
}

std::vector<uint32_t> pair_alike(const Trace& from, const std::vector<uint32_t>& sources,
                                 const Trace& to, std::vector<uint32_t> targets) {
  std::vector<uint32_t> left = sources;
  std::vector<uint32_t> partners(from.blocks.size(), kNone);
  pair_by(&Trace::Block::size, from, left, to, targets, partners);
  pair_by(&Trace::Block::label, from, left, to, targets, partners);
  return partners;
}

Translation translate(const Trace& trace, const std::vector<std::string>* labels,
                      std::span<const uint64_t> left_out) {
  Translation result;
  const std::vector<uint32_t> successors = find_successors(trace);
  translate_blocks(trace, successors, labels, left_out, result);
  result.use_block.assign(trace.uses.size(), kNone);
  result.step.operators.reserve(trace.operators.size());
  for (uint32_t index = 0; index < trace.operators.size(); ++index) {
    const Trace::Operator& traced = trace.operators[index];
    plan::Operator op{.duration = traced.duration, .label = labels ? (*labels)[traced.label] : ""};
    for (size_t at = traced.first_use; at < trace.end_of_uses(index); ++at) {
      const plan::Use use = trace.uses[at];
      const uint32_t block = result.block_of[use.block];
      if (block == kNone) {
        continue;
      }
      const uint32_t born = result.step.blocks[block].born;
      const bool in_life = use.block < trace.inherited ? index < born : index >= born;
      if (in_life) {
        op.uses.push_back({block, use.access});
        result.use_block[at] = block;
      } else if (index == born && index > 0 && result.step.blocks[block].dies == index - 1) {
        // The operator makes the successor from it, as a cache grows, so it must be there by then.
        result.step.operators.back().uses.push_back({block, plan::Access::kRead});
      }
    }
    result.step.operators.push_back(std::move(op));
  }
  return result;
}

}  // namespace fam::step
