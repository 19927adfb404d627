// SPDX-License-Identifier: MIT
// For finding code that keeps a raw pointer: the places that slabs have left are poisoned, and kept
// from reuse for a while. A load from one gives NaN, and a store to one is found when it is let go.
#pragma once

#include <deque>
#include <memory>

#include "pool/device/streams.hpp"
#include "pool/tier.hpp"

namespace fam::pool::device {

class Quarantine {
 public:
  Quarantine(Device& device, Streams& streams) : device_(device), streams_(streams) {}
  Quarantine(const Quarantine&) = delete;
  Quarantine& operator=(const Quarantine&) = delete;
  ~Quarantine() { clear(); }

  void add(std::unique_ptr<Placement> place) noexcept;
  // Lets go of the oldest until no tier has more than that share of its budget here. Blocks. Gives
  // the label of a slab whose former place was written to.
  std::optional<uint32_t> release(double share);
  // Lets go of all, unchecked.
  void clear() noexcept;

 private:
  struct Held {
    std::unique_ptr<Placement> place;
    uint32_t label = 0;
  };

  bool is_intact(const Placement& place);

  Device& device_;
  Streams& streams_;
  std::deque<Held> held_;
  std::array<uint64_t, FAM_POOL_TIERS_MAX> bytes_{};
  std::span<std::byte> scratch_;
};

}  // namespace fam::pool::device
