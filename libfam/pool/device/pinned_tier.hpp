// SPDX-License-Identifier: MIT
// A lower tier of a device: host memory that the device can reach, in chunks. No slab spans two.
#pragma once

#include <list>
#include <memory>

#include "pool/device/regions.hpp"
#include "pool/device/timeline.hpp"

namespace fam::pool::device {

// Memory that somebody else has mapped, such as a window.
struct Lent {
  std::span<std::byte> memory;
  std::shared_ptr<void> keeper;
};

// How much more the host can give.
using AvailableMemory = uint64_t (*)();

class PinnedTier final : public Tier {
 public:
  // With `lent` memory, that is all that it has. Otherwise it takes chunks as it fills.
  PinnedTier(Spec spec, Lent lent, AvailableMemory available_memory, Device& device,
             Regions& regions, Timeline& timeline);
  ~PinnedTier() override;

  [[nodiscard]] bool has_room(uint64_t size, Zone zone) override;
  std::unique_ptr<Placement> place(uint64_t size, Zone zone) override;
  [[nodiscard]] std::string shortage() const override { return shortage_; }
  [[nodiscard]] uint64_t held_bytes() override { return held_; }
  void trim() noexcept override;

  // From now on trim() gives lent memory back too.
  void close() noexcept { closed_ = true; }

 private:
  Region* chunk_with_room(uint64_t size);
  void grow(uint64_t least);
  void add_chunk(std::span<std::byte> memory);
  void give_back(std::span<std::byte> memory) noexcept;

  Device& device_;
  Regions& regions_;
  Timeline& timeline_;
  AvailableMemory available_memory_;
  const bool grows_;
  std::shared_ptr<void> keeper_;
  std::list<Region> chunks_;
  uint64_t held_ = 0;
  bool closed_ = false;
  std::string shortage_;
};

}  // namespace fam::pool::device
