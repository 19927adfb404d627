// SPDX-License-Identifier: MIT
// The driver's calls for memory.
#include "device/soft/calls.hpp"

namespace fam::soft {
namespace {

using Kind = Memory::Kind;

// A real driver may make the host wait for the GPU in any call that changes the GPU's memory.
template <typename Body>
Result blocking_call(std::string_view name, Needs needs, const Body& body) {
  return call(name, needs, [&](Gpu& gpu) {
    ++gpu.counts.host_waits;
    body(gpu.memory);
  });
}

void require_location(const cuda::Location& location) {
  require(location.type == cuda::kLocationDevice, "the location is not a device");
  require(location.id == 0, "there is no such device", kInvalidDevice);
}

void require_properties(const AllocationProperties& properties) {
  require(properties.type == cuda::kAllocationPinned, "the type of the allocation is not valid");
  require_location(properties.location);
  require(properties.shareable_as == 0 && properties.windows_only == nullptr &&
              std::ranges::all_of(properties.flags, [](uint8_t flag) { return flag == 0; }),
          "the software GPU has only plain memory", kNotSupported);
}

void require_host_flags(unsigned flags) {
  require((flags & ~(cuda::kHostPortable | cuda::kHostDeviceMap)) == 0,
          "the flags are not known, or would change the address or the access");
}

}  // namespace

extern "C" Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    out(total) = gpu.settings.memory;
    out(free) = *total - std::min(*total, gpu.counts.device_bytes);
  });
}

extern "C" Result cuMemAlloc_v2(Address* address, size_t size) {
  return blocking_call(__func__, Needs::kContext, [&](Memory& memory) {
    Address& result = out(address);
    result = memory.allocate(Kind::kAllocated, size);
  });
}

extern "C" Result cuMemFree_v2(Address address) {
  return blocking_call(__func__, Needs::kContext,
                       [&](Memory& memory) { memory.free(Kind::kAllocated, address); });
}

extern "C" Result cuMemHostAlloc(void** address, size_t size, unsigned flags) {
  return blocking_call(__func__, Needs::kContext, [&](Memory& memory) {
    require_host_flags(flags);
    void*& result = out(address);
    result = reinterpret_cast<void*>(memory.allocate(Kind::kPinned, size));
  });
}

extern "C" Result cuMemFreeHost(void* address) {
  return blocking_call(__func__, Needs::kContext,
                       [&](Memory& memory) { memory.free(Kind::kPinned, number_of(address)); });
}

extern "C" Result cuMemHostRegister_v2(void* address, size_t size, unsigned flags) {
  return blocking_call(__func__, Needs::kContext, [&](Memory& memory) {
    require_host_flags(flags);
    memory.register_host(Range::of(address, size));
  });
}

extern "C" Result cuMemHostUnregister(void* address) {
  return blocking_call(__func__, Needs::kContext,
                       [&](Memory& memory) { memory.unregister_host(number_of(address)); });
}

extern "C" Result cuMemGetAllocationGranularity(size_t* granularity,
                                                const AllocationProperties* properties,
                                                int option) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    require_properties(out(properties));
    require(option == 0 || option == 1, "the option is not known");
    out(granularity) = gpu.settings.granularity;
  });
}

extern "C" Result cuMemAddressReserve(Address* address, size_t size, size_t alignment,
                                      Address /*hint*/, uint64_t flags) {
  return blocking_call(__func__, Needs::kInit, [&](Memory& memory) {
    require(flags == 0, "the flags are not 0");
    Address& result = out(address);
    result = memory.reserve(size, alignment);
  });
}

extern "C" Result cuMemAddressFree(Address address, size_t size) {
  return blocking_call(__func__, Needs::kInit,
                       [&](Memory& memory) { memory.unreserve(Range::of(address, size)); });
}

extern "C" Result cuMemCreate(MemoryHandle* handle, size_t size,
                              const AllocationProperties* properties, uint64_t flags) {
  return blocking_call(__func__, Needs::kInit, [&](Memory& memory) {
    require(flags == 0, "the flags are not 0");
    require_properties(out(properties));
    MemoryHandle& result = out(handle);
    result = memory.create(size);
  });
}

extern "C" Result cuMemRelease(MemoryHandle handle) {
  return blocking_call(__func__, Needs::kInit, [&](Memory& memory) { memory.release(handle); });
}

extern "C" Result cuMemMap(Address address, size_t size, size_t offset, MemoryHandle handle,
                           uint64_t flags) {
  return blocking_call(__func__, Needs::kInit, [&](Memory& memory) {
    require(offset == 0 && flags == 0, "the offset or the flags are not 0");
    memory.map(Range::of(address, size), handle);
  });
}

extern "C" Result cuMemUnmap(Address address, size_t size) {
  return blocking_call(__func__, Needs::kInit,
                       [&](Memory& memory) { memory.unmap(Range::of(address, size)); });
}

extern "C" Result cuMemSetAccess(Address address, size_t size, const AccessDescriptor* access,
                                 size_t count) {
  return blocking_call(__func__, Needs::kInit, [&](Memory& memory) {
    require(count == 1, "there is not one descriptor for the one device");
    require_location(out(access).location);
    require(access->flags == 0 || access->flags == cuda::kAccessReadWrite,
            "the software GPU grants all access or none", kNotSupported);
    memory.set_access(Range::of(address, size), access->flags != 0);
  });
}

}  // namespace fam::soft
