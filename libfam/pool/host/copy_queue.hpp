// SPDX-License-Identifier: MIT
// A pool's queue of the transfer engine. Failures are base::Error.
#pragma once

#include <libfam/transfer.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

namespace fam::pool::host {

// Only the mover's thread submits, collects, cancels and closes.
class CopyQueue {
 public:
  static constexpr uint32_t kDepth = 256;

  struct End {
    uint32_t handle = FAM_HANDLE_PROCESS;
    uint64_t offset = 0;
  };

  struct Copy {
    End to;
    End from;
    uint64_t size = 0;
  };

  // `fabric` may be null if no window will be added.
  explicit CopyQueue(fam_fabric* fabric);

  uint32_t add(fam_window* window);
  void remove(uint32_t handle) noexcept;

  void submit(const Copy& copy, uint64_t tag);
  // Waits for one completion at least, unless `patience` is zero. Returns none at a time-out.
  std::span<fam_completion> collect(std::span<fam_completion> room,
                                    std::chrono::nanoseconds patience);
  void cancel(uint64_t tag) noexcept;
  // Afterwards nothing is in flight, and every submit() fails.
  void close() noexcept;

 private:
  std::mutex closing_;  // keeps close() from remove()
  std::unique_ptr<fam_queue, decltype(&fam_queue_close)> queue_{nullptr, fam_queue_close};
};

}  // namespace fam::pool::host
