// SPDX-License-Identifier: MIT
// The objects through which a program finds its buffers, such as PyTorch's storages. A move on a
// device changes a buffer's address, so only a buffer whose owner is known can move.
#pragma once

namespace fam::pool::device {

// An owner may die, or turn to other memory, on any thread at any time. So the calls name the
// address that it should have. They are made under the pool's lock, and may free buffers.
class Owners {
 public:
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

}  // namespace fam::pool::device
