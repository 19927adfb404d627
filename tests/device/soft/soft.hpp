// SPDX-License-Identifier: MIT
// A GPU in software. libsoftcuda.so has the calls of CUDA's driver that fam uses, and these, which
// stand in for kernels and let a test steer and question it. There is one for each process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fam::soft {

// Fresh and freed memory, and the target of a copy that is unfinished or torn, hold this byte. In
// any floating-point type it is a NaN.
inline constexpr std::byte kPoison{0xff};

// This library's file, for open_cuda().
std::string driver_path();

// When queued work runs: only when the host waits for it, at once, or as the seed decides. A host
// that sees an event complete is past that event's virtual time, so measure with kLatest.
enum class Schedule { kLatest, kEarliest, kRandom };

struct Settings {
  uint64_t memory = uint64_t{8} << 30;
  uint64_t pinnable = uint64_t{8} << 30;
  uint64_t granularity = 4096;
  Schedule schedule = Schedule::kRandom;
  uint64_t seed = 0;
  double bandwidth = 50e9;  // in bytes a second, of the link in each direction
  int64_t copy_latency = 2000;
  bool hollow = false;  // memory has addresses but no bytes, so that it can be of any size
};

// Drains all streams, and clears the findings, the counts and the faults. Memory stays as it is.
void configure(const Settings& settings);

// A write replaces the bytes. A kernel that updates them lists the range twice.
struct Access {
  const void* address = nullptr;
  size_t size = 0;
  bool writes = false;
};

// Queues a kernel that takes so many nanoseconds of virtual time. `stream` is a CUstream. The body
// runs under the GPU's lock, in any thread that calls the driver, and must not queue work.
void launch(uintptr_t stream, std::string_view name, std::span<const Access> accesses,
            int64_t duration, std::function<void()> body = {});
// The same, but the body has run on return, after the work that it is ordered after and no more
// than the schedule allows. The host counts as not having waited, so this orders nothing. This
// body may make any call of the driver, but must not wait for another thread that does.
void launch_now(uintptr_t stream, std::string_view name, std::span<const Access> accesses,
                int64_t duration, const std::function<void()>& body);
// Checks that the host may now make these accesses to pinned memory, as if it were a kernel.
void use_on_host(std::string_view name, std::span<const Access> accesses);

// What was done wrong so far, each in a sentence: races, uses of memory that is not there or holds
// a torn copy, and breaches of the rules in cuda.h.
std::vector<std::string> findings();

struct Counts {
  int64_t now = 0;  // virtual nanoseconds at which the work queued so far ends
  uint64_t device_bytes = 0;
  uint64_t peak_device_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t host_waits = 0;  // calls that may block the host on a real GPU
  uint64_t stream_waits = 0;
  uint64_t bytes_in = 0;  // copied from the host to the device
  uint64_t bytes_out = 0;
  uint64_t kernel_host_bytes = 0;  // that kernels used in host memory
  uint64_t calls = 0;
  uint64_t handles = 0;  // streams, events and allocations that exist
  uint64_t context_references = 0;
  uint64_t dropped_waits = 0;  // only those that would have ordered something new
};
Counts counts();

// The driver's call number `nth` from now, from 0, gives the CUresult `error` and does nothing, and
// so do the next `times` - 1. With a `name`, only calls of that function count.
void fail_call(std::string_view name, uint64_t nth, int error, uint64_t times = 1);
// cuStreamWaitEvent number `nth` from now, from 0, succeeds and does nothing.
void drop_wait(uint64_t nth);
// So does each one that is to make this stream wait.
void drop_waits_of(uintptr_t stream);
// The streams that were created and still exist, the oldest first.
std::vector<uintptr_t> streams();
// The GPU denies that it has this CUdevice_attribute.
void deny_attribute(int attribute);

}  // namespace fam::soft
