// SPDX-License-Identifier: MIT
// The contract between cpu.cpp, which knows PyTorch, and libfam._core, which knows pools.
// Different compilers may build the two, so no exception and no type of the standard library
// crosses it.
#pragma once

#include <cstddef>

namespace fam::offload {

struct Operand {
  const void* buffer;  // what allocate() gave, or null for other memory
  size_t size;
  bool written;
};

// With neither, the caller uses ordinary memory.
struct Allocation {
  void* buffer = nullptr;
  const char* failure = nullptr;  // to be raised; valid until the thread's next call
  bool is_out_of_memory = true;
};

// Calls concern the calling thread's offload block, or that of the buffer which they name.
class Runtime {
 public:
  // Begins an operator, or a part of the one that is open. If it returns true, end() must follow.
  virtual bool begin(const char* name, const Operand* operands, size_t count) noexcept = 0;
  virtual void end() noexcept = 0;

  // Unless it `may_fail`, it gives ordinary memory in place of a failure, which is kept for later.
  virtual Allocation allocate(size_t size, bool may_fail) noexcept = 0;
  // Returns false if it is no buffer of a pool.
  virtual bool release(void* buffer) noexcept = 0;

  // A new buffer with a copy of `data`, which begins `offset` bytes into it.
  virtual Allocation copy_in(const void* data, size_t size, size_t offset) noexcept = 0;
  // Whether the buffer's block is open, so that it may move.
  virtual bool is_managed(const void* buffer) noexcept = 0;
  // Calls `action` while the buffer is accessible where it lies, and no other thread runs an
  // operator of its block.
  virtual void between_operators(const void* buffer, void (*action)(void*),
                                 void* context) noexcept = 0;

 protected:
  ~Runtime() = default;
};

}  // namespace fam::offload
