// SPDX-License-Identifier: MIT
// All that the device executor asks of an accelerator: memory, streams, events and copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>

namespace fam::pool::device {

// As the accelerator's driver numbers them. Stream{} is its default stream.
enum class Stream : uintptr_t {};
enum class Event : uintptr_t {};

// Any thread may call, one at a time. A failure throws base::Error, with ENOMEM for lack of memory
// and EIO otherwise. Addresses are the device's: the host may use only those of pinned memory.
// A call blocks the host only if it says so. Memory is given back only once no queued work uses it.
class Device {
 public:
  struct Capacity {
    uint64_t free = 0;
    uint64_t total = 0;
  };

  virtual ~Device() = default;

  [[nodiscard]] virtual Capacity capacity() = 0;

  // Device memory is a range of addresses, of which each granule may be backed. Ranges are
  // multiples of granularity(), and a granule is unmapped as the very range that was mapped. These
  // may block.
  [[nodiscard]] virtual uint64_t granularity() = 0;
  [[nodiscard]] virtual std::span<std::byte> reserve(uint64_t size) = 0;
  virtual void unreserve(std::span<std::byte> range) noexcept = 0;
  virtual void map(std::span<std::byte> granule) = 0;
  virtual void unmap(std::span<std::byte> granule) noexcept = 0;

  // Pinned host memory, which copies and kernels can use at the host's own address. These may
  // block.
  [[nodiscard]] virtual std::span<std::byte> allocate_pinned(uint64_t size) = 0;
  virtual void free_pinned(std::span<std::byte> memory) noexcept = 0;
  // The same for whole pages that the caller has mapped.
  virtual void pin(std::span<std::byte> memory) = 0;
  virtual void unpin(std::span<std::byte> memory) noexcept = 0;

  // It is ordered with no other stream, not even the default one.
  [[nodiscard]] virtual Stream create_stream() = 0;
  virtual void destroy_stream(Stream stream) noexcept = 0;
  // Each end lies in mapped granules, or within one allocation of any other kind that the device
  // can reach, and they do not overlap.
  virtual void copy(Stream stream, std::byte* to, const std::byte* from, uint64_t size) = 0;
  virtual void fill(Stream stream, std::span<std::byte> memory, std::byte value) = 0;

  // Only those that are `timed` have times, and they cost more.
  [[nodiscard]] virtual Event create_event(bool timed) = 0;
  virtual void destroy_event(Event event) noexcept = 0;
  // The event now stands for the work queued so far. Earlier waits keep its earlier meaning.
  virtual void record(Event event, Stream stream) = 0;
  // Work that is queued on the stream from now on runs after the event.
  virtual void wait(Stream stream, Event event) = 0;
  // In nanoseconds, or nothing while either has yet to happen.
  [[nodiscard]] virtual std::optional<int64_t> elapsed(Event from, Event to) = 0;

  // Blocks until the event has happened. Gives ETIMEDOUT after ten minutes.
  virtual void synchronize(Event event) = 0;
  // Blocks until every stream of the process is idle, those of other libraries too.
  virtual void synchronize() = 0;
};

// For callers that cannot fail. A device that keeps refusing to synchronize has lost its context,
// and runs nothing any more. Always true, so that a loop can remember that it has drained.
inline bool drain(Device& device) noexcept {
  constexpr int kAttempts = 3;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    try {
      device.synchronize();
      break;
    } catch (const std::exception&) {
      // ignored: see above
    }
  }
  return true;
}

}  // namespace fam::pool::device
