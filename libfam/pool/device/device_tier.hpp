// SPDX-License-Identifier: MIT
// Tier 0: one range of the device's addresses. It is backed in granules, so that it can grow while
// a model moves in from another allocator, and shrink around what must stay when the pool closes.
#pragma once

#include <optional>
#include <vector>

#include "pool/device/client.hpp"
#include "pool/device/device.hpp"
#include "pool/device/regions.hpp"

namespace fam::pool::device {

class DeviceTier final : public Tier {
 public:
  // The budget is a multiple of the device's granularity.
  DeviceTier(uint64_t budget, Device& device, Regions& regions, Gauge& backed_bytes);
  ~DeviceTier() override;

  [[nodiscard]] bool has_room(uint64_t size, Zone zone) override;
  std::unique_ptr<Placement> place(uint64_t size, Zone zone) override;
  [[nodiscard]] const Arena* arena() const override { return &region_->arena; }
  [[nodiscard]] uint64_t held_bytes() override { return backed_bytes_.current; }
  void trim() noexcept override;

  // The whole granules at its top that hold so many bytes, or all of it.
  [[nodiscard]] Run top(uint64_t size) const;
  // Takes that run, which is free, out of use, and backs all the rest.
  std::unique_ptr<Placement> withhold(Run run);

 private:
  [[nodiscard]] std::span<std::byte> granule(uint64_t index) const;
  [[nodiscard]] std::optional<Run> find_free(uint64_t size, Zone zone) const;
  void back(Run run);
  void unback(Run run) noexcept;

  Device& device_;
  Gauge& backed_bytes_;
  const uint64_t granule_size_;
  bool has_withheld_ = false;
  std::vector<bool> backed_;
  std::optional<Region> region_;
};

}  // namespace fam::pool::device
