// SPDX-License-Identifier: MIT
// The NUMA node that a tier's memory is bound to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fam::pool::host {

// Each call throws base::Error.
class NumaNode {
 public:
  explicit NumaNode(uint32_t number);

  // For a shared mapping of a memfd. The policy is the file's, so it covers every other mapping.
  void bind(std::span<std::byte> range) const;

  // The kernel answers a bound allocation on a full node with the OOM killer, and ignores the
  // binding once the node has no memory. So ask this before each.
  void require_room(uint64_t size) const;

 private:
  uint32_t number_;
  uint64_t reserve_;  // that the kernel keeps free there
};

}  // namespace fam::pool::host
