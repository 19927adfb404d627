// SPDX-License-Identifier: MIT
// From a caller's options to tiers.
#pragma once

#include <libfam/pool.h>

#include <memory>

#include "pool/host/copy_queue.hpp"
#include "pool/residency.hpp"

namespace fam::pool::host {

struct Config {
  uint64_t slab_size = 0;
  // As in Buffers::Sizes.
  uint64_t crowd = UINT64_MAX;
  uint64_t crowded_slab_size = 0;
  std::shared_ptr<CopyQueue> queue;
  Tiers tiers;
};

// Throws base::Error, naming the tier at fault.
Config configure(fam_fabric* fabric, const fam_pool_options* options);

}  // namespace fam::pool::host
