// SPDX-License-Identifier: MIT
// A lasting mapping of the parts of a tier that have been used, so that work on it takes few page
// faults. It is mapped in segments, since a budget may be far more than 'ulimit -v' allows.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "pool/free_space.hpp"
#include "pool/host/address_range.hpp"

namespace fam::pool::host {

class FileView {
 public:
  // Called for each segment before it is used. May throw.
  using Prepare = std::function<void(std::span<std::byte>)>;

  FileView(int fd, uint64_t size, Prepare prepare = {});

  // How many bytes from `offset` on have consecutive addresses, in any view.
  static uint64_t contiguous_from(uint64_t offset);

  // Maps what is missing of a run. Throws base::Error.
  void cover(Run run);
  // For a byte that is covered. Another thread may be covering others.
  [[nodiscard]] std::byte* at(uint64_t offset) const;

  // Asks for huge pages where a backed run covers them whole. They make a remap nearly free.
  void make_huge(Run run) noexcept;
  // The run's backing is gone.
  void forget_huge(Run run) noexcept;

  // Unmaps all.
  void clear() noexcept;
  void abandon() noexcept;

 private:
  int fd_;
  uint64_t size_;
  Prepare prepare_;
  std::vector<std::unique_ptr<AddressRange>> segments_;  // null until covered; never resized
  std::vector<bool> asked_;                              // for each huge page
};

}  // namespace fam::pool::host
