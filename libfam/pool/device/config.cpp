// SPDX-License-Identifier: MIT
#include "pool/device/config.hpp"

#include <algorithm>

#include "pool/buffers.hpp"

namespace fam::pool::device {
namespace {

using base::format_size;

// Below a quarter of this, a copy's fixed cost is a good part of its time.
constexpr uint64_t kLargestDefaultSlab = 2 * base::kMiB;

}  // namespace

Config checked(Config config, Device& device) {
  if (config.lower.size() >= FAM_POOL_TIERS_MAX) {
    base::fail(EINVAL, "a pool cannot have {} tiers; list 1 to {}", config.lower.size() + 1,
               FAM_POOL_TIERS_MAX);
  }
  uint64_t smallest = config.budget;
  for (LowerTier& tier : config.lower) {
    tier.budget -= tier.budget % base::kPageSize;
    smallest = std::min(smallest, tier.budget);
  }
  config.slab_size = Buffers::choose_slab_size(config.slab_size, smallest, kLargestDefaultSlab);
  Buffers::check_budget(config.budget, config.slab_size);
  for (const LowerTier& tier : config.lower) {
    Buffers::check_budget(tier.budget, config.slab_size);
  }
  const uint64_t granularity = device.granularity();
  if (config.budget < granularity) {
    base::fail(EINVAL, "the budget is {}, and the GPU hands out memory in units of {}; raise it",
               format_size(config.budget), format_size(granularity));
  }
  if (const auto [free, total] = device.capacity(); config.budget > free + config.held_elsewhere) {
    base::fail(ENOSPC,
               "the budget is {}, but of the GPU's {} only {} are free, beside the {} that this "
               "process has; lower the budget, or end the GPU's other users",
               format_size(config.budget), format_size(total), format_size(free),
               format_size(config.held_elsewhere));
  }
  config.budget -= config.budget % granularity;
  return config;
}

Tiers make_tiers(Config& config, Device& device, Regions& regions, Timeline& timeline,
                 Gauge& backed_bytes) {
  Tiers tiers;
  tiers.push_back(std::make_unique<DeviceTier>(config.budget, device, regions, backed_bytes));
  const auto link = std::make_shared<Link>(Link{.number = 1});  // all host memory is behind one
  for (LowerTier& tier : config.lower) {
    const auto index = static_cast<uint32_t>(tiers.size());
    try {
      tiers.push_back(std::make_unique<PinnedTier>(
          Tier::Spec{index, tier.kind, tier.what, tier.budget, link}, std::move(tier.lent),
          config.available_memory, device, regions, timeline));
    } catch (const base::Error& error) {
      base::fail(error.code(), "tier {} ({}, {}): {}", index, tier.what, format_size(tier.budget),
                 error.what());
    }
  }
  return tiers;
}

}  // namespace fam::pool::device
