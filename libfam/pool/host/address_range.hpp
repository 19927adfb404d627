// SPDX-License-Identifier: MIT
// Virtual addresses that the pool owns, and what is mapped there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fam::pool::host {

enum class Access { kNone, kRead, kReadWrite };

// Inaccessible until something is mapped over it. Aligned for huge pages if it can hold one.
class AddressRange {
 public:
  explicit AddressRange(uint64_t size);
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

  // For a forked child, which has a hole here: keeps other mappings out of it for good, so that
  // an inherited pointer faults.
  void fence_off() noexcept;
  // Or fills that hole with a private mapping of a file, and says whether it could.
  [[nodiscard]] bool fill_hole(int fd, uint64_t offset) noexcept;

 private:
  std::span<std::byte> bytes_;
  bool fenced_ = false;
};

// Replaces what is mapped, with no moment at which a load faults. Children do not inherit it.
void map_file(std::span<std::byte> range, int fd, uint64_t offset, Access access);

// Likewise with anonymous memory of that size, which leaves its own address and is inherited.
void map_memory(std::span<std::byte> range, void* memory);

// For the fault handler: puts zeros in its place, which children do not inherit. Says if it could.
[[nodiscard]] bool map_zeros(std::span<std::byte> range) noexcept;

// For the fault handler too. On failure, sets errno.
[[nodiscard]] bool protect(std::span<std::byte> range, Access access) noexcept;

// Fills the page tables in one call, which is cheaper than a fault for each page.
void prefault(std::span<std::byte> range) noexcept;

// A share of the process's mappings. All pools together stop at half of the kernel's limit, so
// that a move can always be finished or undone and the program can still call malloc.
class MappingQuota {
 public:
  static size_t limit();

  explicit MappingQuota(size_t count);
  MappingQuota(const MappingQuota&) = delete;
  MappingQuota& operator=(const MappingQuota&) = delete;
  ~MappingQuota();

 private:
  size_t count_;
};

}  // namespace fam::pool::host
