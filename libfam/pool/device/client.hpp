// SPDX-License-Identifier: MIT
// What a device's pool and the framework on top of it tell each other. The Python package carries
// this file, and may compile it with another compiler, so it uses no class of the standard library.
#pragma once

#include <cstdint>

namespace fam::pool::device {

// An object through which a program reaches some memory, which need not be the pool's. Another
// thread may move that memory, so its address is looked up under the pool's lock.
struct Reference {
  void* holder = nullptr;
  uint64_t size = 0;
  bool written = false;
};

struct Location {
  const void* address = nullptr;
  bool is_owned = false;  // or else the holder has only borrowed the address
};

// What an operator holds until it ends.
enum class Hold : uint8_t { kNothing, kOperands, kEverything };

// The objects through which a program finds its buffers, such as PyTorch's storages. A move on a
// device changes a buffer's address, so only a buffer whose owner is known can move.
//
// An owner may die, or turn to other memory, on any thread at any time. So the calls name the
// address that it should have. They are made under the pool's lock, and may free buffers.
class Owners {
 public:
  // For a holder that is alive.
  virtual Location locate(void* holder) noexcept = 0;

  // In between, the other calls are safe even if it is dead.
  virtual void remember(void* owner) noexcept = 0;
  virtual void forget(void* owner) noexcept = 0;

  // Whether nothing has asked it for an address to write to since it was last told to watch.
  virtual bool watched(void* owner, const void* address) noexcept = 0;

  // Keeps it alive until release(), unless it is dead or has another address.
  virtual bool acquire(void* owner, const void* address) noexcept = 0;
  virtual void release(void* owner) noexcept = 0;
  // These two only in between. A new address ends the watch.
  virtual void watch(void* owner) noexcept = 0;
  virtual void repoint(void* owner, void* address) noexcept = 0;

 protected:
  ~Owners() = default;
};

struct Gauge {
  void add(uint64_t amount) noexcept {
    added += amount;
    current += amount;
    peak = current > peak ? current : peak;
  }
  void remove(uint64_t amount) noexcept {
    removed += amount;
    current -= amount;
  }

  uint64_t current = 0;
  uint64_t peak = 0;
  uint64_t added = 0;
  uint64_t removed = 0;
};

// What a pool holds on the device, as the framework's own allocator would count it.
struct Usage {
  Gauge buffers;
  Gauge buffer_bytes;
  Gauge backed_bytes;
};

}  // namespace fam::pool::device
