// SPDX-License-Identifier: MIT
// A lasting mapping of a whole tier, so that work on it takes few page faults.
#pragma once

#include <vector>

#include "pool/free_space.hpp"
#include "pool/host/address_range.hpp"

namespace fam::pool::host {

class FileView {
 public:
  FileView(int fd, uint64_t size);

  [[nodiscard]] std::byte* at(uint64_t offset) const { return &range_.bytes()[offset]; }

  // Asks for huge pages where a backed run covers them whole. They make a remap nearly free.
  void make_huge(Run run) noexcept;
  // The run's backing is gone.
  void forget_huge(Run run) noexcept;

  void abandon() noexcept { range_.fence_off(); }

 private:
  AddressRange range_;
  std::vector<bool> asked_;  // for each huge page
};

}  // namespace fam::pool::host
