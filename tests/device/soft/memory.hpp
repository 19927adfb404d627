// SPDX-License-Identifier: MIT
// The memory that the software GPU knows, and cuda.h's rules for getting it and giving it back.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "device/soft/findings.hpp"
#include "device/soft/range.hpp"
#include "device/soft/soft.hpp"

namespace fam::soft {

// A breach of a rule throws Refusal.
class Memory {
 public:
  enum class Kind { kAllocated, kReserved, kPinned, kRegistered, kFreed, kPageable };

  struct Place {
    Kind kind = Kind::kPageable;
    bool hollow = false;

    [[nodiscard]] bool on_device() const {
      return kind == Kind::kAllocated || kind == Kind::kReserved;
    }
    [[nodiscard]] bool pageable() const { return kind == Kind::kPageable; }
  };

  // `retire` is told of each range just before the GPU loses it.
  Memory(const Settings& settings, Counts& counts, std::function<void(Range)> retire)
      : settings_(settings), counts_(counts), retire_(std::move(retire)) {}

  // The range must be pageable throughout, or usable and within one allocation.
  [[nodiscard]] Place locate(Range range) const;
  [[nodiscard]] uint64_t handles() const;

  // For kAllocated and kPinned.
  Address allocate(Kind kind, uint64_t size);
  void free(Kind kind, Address address);

  void register_host(Range range);
  void unregister_host(Address address);

  Address reserve(uint64_t size, uint64_t alignment);
  void unreserve(Range range);
  MemoryHandle create(uint64_t size);
  void release(MemoryHandle handle);
  void map(Range range, MemoryHandle handle);
  void unmap(Range range);
  void set_access(Range range, bool usable);

 private:
  struct Region {
    Range range;
    Place place;
  };
  struct Physical {
    uint64_t size = 0;
    bool was_mapped = false;
    bool mapped = false;
    bool released = false;
  };
  struct Mapping {
    uint64_t end = 0;
    MemoryHandle handle = 0;
  };

  // The last region that overlaps the range, or null.
  [[nodiscard]] const Region* overlapping(Range range) const;
  [[nodiscard]] bool is_mapped_in_part(Range range) const;
  [[nodiscard]] bool is_whole_mappings(Range range) const;
  Region& region_at(Address address, Kind kind, Result otherwise = Result::kInvalidValue);
  uint64_t& bytes_of(Kind kind);
  void require_room(Kind kind, uint64_t size);
  void charge(Kind kind, uint64_t size);
  void free_if_unused(MemoryHandle handle);
  void quarantine(Region& region);

  const Settings& settings_;
  Counts& counts_;
  std::function<void(Range)> retire_;
  std::map<Address, Region> regions_;
  std::map<MemoryHandle, Physical> physical_;
  MemoryHandle next_handle_ = 1;
  std::map<Address, Mapping> mappings_;
  RangeSet usable_;  // mapped, and with access granted
  // Freed regions keep their addresses for a while, so that a late use is recognised.
  std::deque<Range> freed_;
  uint64_t freed_bytes_ = 0;
};

}  // namespace fam::soft
