// SPDX-License-Identifier: MIT
#include "device/soft/memory.hpp"

#include "device/soft/pages.hpp"

namespace fam::soft {
namespace {

constexpr size_t kQuarantinedRegions = 512;
constexpr uint64_t kQuarantinedBytes = uint64_t{32} << 30;

}  // namespace

const Memory::Region* Memory::overlapping(Range range) const {
  const auto after = regions_.lower_bound(range.end);
  if (after == regions_.begin() || !std::prev(after)->second.range.overlaps(range)) {
    return nullptr;
  }
  return &std::prev(after)->second;
}

Memory::Place Memory::locate(Range range) const {
  const auto refuse = [&](const char* why) {
    throw Refusal(Result::kInvalidValue, "the " + range.text() + " " + why);
  };
  if (range.begin == 0 || range.end < range.begin) {
    refuse("are not there");
  }
  const Region* const region = overlapping(range);
  if (region == nullptr) {
    return {};
  }
  if (region->place.kind == Kind::kFreed) {
    refuse("were freed");
  }
  if (range.begin < region->range.begin || range.end > region->range.end) {
    refuse("cross the bounds of an allocation");
  }
  if (region->place.kind == Kind::kReserved && !usable_.covers(range)) {
    refuse("are not all mapped with access granted");
  }
  return region->place;
}

uint64_t Memory::handles() const { return regions_.size() - freed_.size() + physical_.size(); }

Memory::Region& Memory::region_at(Address address, Kind kind, Result otherwise) {
  const auto it = regions_.find(address);
  require(it != regions_.end() && it->second.place.kind == kind,
          "the address is not the start of a live allocation of this kind", otherwise);
  return it->second;
}

uint64_t& Memory::bytes_of(Kind kind) {
  return Place{kind}.on_device() ? counts_.device_bytes : counts_.pinned_bytes;
}

void Memory::require_room(Kind kind, uint64_t size) {
  require(size != 0, "the size is 0");
  const uint64_t limit = Place{kind}.on_device() ? settings_.memory : settings_.pinnable;
  require(size <= limit && bytes_of(kind) <= limit - size, "memory has run out",
          Result::kOutOfMemory);
}

void Memory::charge(Kind kind, uint64_t size) {
  bytes_of(kind) += size;
  counts_.peak_device_bytes = std::max(counts_.peak_device_bytes, counts_.device_bytes);
}

void Memory::quarantine(Region& region) {
  region.place.kind = Kind::kFreed;
  freed_.push_back(region.range);
  freed_bytes_ += region.range.size();
  while (freed_.size() > kQuarantinedRegions ||
         (freed_.size() > 1 && freed_bytes_ > kQuarantinedBytes)) {
    const Range oldest = freed_.front();
    freed_.pop_front();
    freed_bytes_ -= oldest.size();
    regions_.erase(oldest.begin);
    pages::release(oldest);
  }
}

Address Memory::allocate(Kind kind, uint64_t size) {
  require_room(kind, size);
  const Range range = pages::allocate(size, 0);
  if (!settings_.hollow) {
    pages::discard(range);
  }
  regions_[range.begin] = {range, {kind, settings_.hollow}};
  charge(kind, size);
  return range.begin;
}

void Memory::free(Kind kind, Address address) {
  Region& region = region_at(address, kind);
  retire_(region.range);
  if (!region.place.hollow) {
    pages::discard(region.range);
  }
  bytes_of(kind) -= region.range.size();
  quarantine(region);
}

void Memory::register_host(Range range) {
  if (const Region* const region = overlapping(range)) {
    require(region->place.kind != Kind::kRegistered, "the memory is registered already",
            kAlreadyRegistered);
    throw Refusal(Result::kInvalidValue, "the memory is the driver's own");
  }
  require_room(Kind::kRegistered, range.size());
  require(pages::are_mapped(range), "the memory is not mapped");
  regions_[range.begin] = {range, {Kind::kRegistered, settings_.hollow}};
  charge(Kind::kRegistered, range.size());
}

void Memory::unregister_host(Address address) {
  const Range range = region_at(address, Kind::kRegistered, kNotRegistered).range;
  retire_(range);
  counts_.pinned_bytes -= range.size();
  regions_.erase(address);
}

Address Memory::reserve(uint64_t size, uint64_t alignment) {
  // cuda.h asks only for whole pages, but a driver refuses less than whole granules.
  require(size != 0 && size % settings_.granularity == 0,
          "the size is no multiple of the granularity");
  require((alignment & (alignment - 1)) == 0, "the alignment is no power of two");
  const Range range = pages::allocate(size, std::max(alignment, settings_.granularity));
  regions_[range.begin] = {range, {Kind::kReserved, settings_.hollow}};
  return range.begin;
}

void Memory::unreserve(Range range) {
  Region& region = region_at(range.begin, Kind::kReserved);
  require(region.range.end == range.end, "the size is not the one that was reserved");
  require(!is_mapped_in_part(range), "a part of the range is still mapped");
  quarantine(region);
}

MemoryHandle Memory::create(uint64_t size) {
  require(size % settings_.granularity == 0, "the size is no multiple of the granularity");
  require_room(Kind::kReserved, size);
  physical_[next_handle_] = {size};
  charge(Kind::kReserved, size);
  return next_handle_++;
}

void Memory::release(MemoryHandle handle) {
  const auto it = physical_.find(handle);
  require(it != physical_.end() && !it->second.released, "the memory's handle is not valid");
  it->second.released = true;
  free_if_unused(handle);
}

void Memory::free_if_unused(MemoryHandle handle) {
  if (const Physical& physical = physical_.at(handle); physical.released && !physical.mapped) {
    counts_.device_bytes -= physical.size;
    physical_.erase(handle);
  }
}

bool Memory::is_mapped_in_part(Range range) const {
  const auto after = mappings_.lower_bound(range.end);
  return after != mappings_.begin() && std::prev(after)->second.end > range.begin;
}

bool Memory::is_whole_mappings(Range range) const {
  Address reached = range.begin;
  for (auto it = mappings_.find(reached);
       reached < range.end && it != mappings_.end() && it->first == reached; ++it) {
    reached = it->second.end;
  }
  return range.size() != 0 && reached == range.end;
}

void Memory::map(Range range, MemoryHandle handle) {
  const auto it = physical_.find(handle);
  require(it != physical_.end() && !it->second.released, "the memory's handle is not valid");
  Physical& physical = it->second;
  require(range.begin % settings_.granularity == 0,
          "the address is no multiple of the granularity");
  require(range.size() == physical.size, "the size is not the one that was created");
  const Region* const region = overlapping(range);
  require(region != nullptr && region->place.kind == Kind::kReserved &&
              region->range.begin <= range.begin && range.end <= region->range.end,
          "the range is not within one reservation");
  require(!is_mapped_in_part(range), "a part of the range is mapped already");
  require(!physical.was_mapped, "the software GPU maps memory only once", kNotSupported);
  physical.was_mapped = physical.mapped = true;
  mappings_[range.begin] = {range.end, handle};
  if (!region->place.hollow) {
    pages::discard(range);
  }
}

void Memory::unmap(Range range) {
  const auto it = mappings_.find(range.begin);
  require(it != mappings_.end() && it->second.end == range.end,
          "the range is not one whole mapping");
  retire_(range);
  if (!overlapping(range)->place.hollow) {
    pages::discard(range);
  }
  usable_.remove(range);
  const MemoryHandle handle = it->second.handle;
  mappings_.erase(it);
  physical_.at(handle).mapped = false;
  free_if_unused(handle);
}

void Memory::set_access(Range range, bool usable) {
  require(is_whole_mappings(range), "the range does not consist of whole mappings");
  if (usable) {
    usable_.add(range);
  } else {
    retire_(range);
    usable_.remove(range);
  }
}

}  // namespace fam::soft
