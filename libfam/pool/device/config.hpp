// SPDX-License-Identifier: MIT
// From a caller's options to a device's tiers.
#pragma once

#include <libfam/step.h>

#include <vector>

#include "base/available_memory.hpp"
#include "pool/device/device_tier.hpp"
#include "pool/device/pinned_tier.hpp"
#include "pool/residency.hpp"

namespace fam::pool::device {

struct LowerTier {
  fam_tier_kind kind = FAM_TIER_DDR;
  std::string what = "pinned host memory";
  uint64_t budget = 0;
  Lent lent;  // of just that size, or none
};

struct Config {
  uint64_t budget = 0;
  // What other allocators of the process hold on the device. It counts against the budget, in
  // place of the free memory.
  uint64_t held_elsewhere = 0;
  std::vector<LowerTier> lower;
  uint64_t slab_size = 0;  // or 0 for the default
  fam_policy policy = FAM_POLICY_PLANNED;
  AvailableMemory available_memory = base::available_memory;
  bool strict = false;  // no operator may use host memory
  bool debug = false;   // move and poison all that may move, before each operator
};

// Fills in the defaults and rounds the budgets down. Throws base::Error, with the numbers.
Config checked(Config config, Device& device);

Tiers make_tiers(Config& config, Device& device, Regions& regions, Timeline& timeline,
                 Gauge& backed_bytes);

}  // namespace fam::pool::device
