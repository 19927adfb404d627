// SPDX-License-Identifier: MIT
#include "device/soft/soft.hpp"

#include <dlfcn.h>

#include "device/soft/calls.hpp"

namespace fam::soft {
namespace {

// Keeps the process's state locked until the end of the full expression, or of its own scope.
class Locked {
 public:
  Process* operator->() const { return &process(); }

 private:
  std::scoped_lock<std::recursive_mutex> lock_{process().lock};
};

template <typename Launch>
void try_launch(const Launch& launch) {
  const Locked state;
  try {
    launch(state->gpu);
  } catch (const Refusal& refusal) {
    report("launch", refusal);
  }
}

}  // namespace

std::string driver_path() {
  static const char kInThisLibrary = 0;
  Dl_info library{};
  dladdr(&kInThisLibrary, &library);
  return library.dli_fname;
}

void configure(const Settings& settings) {
  const Locked state;
  state->faults = {};
  state->gpu.configure(settings);
}

void launch(uintptr_t stream, std::string_view name, std::span<const Access> accesses,
            int64_t duration, std::function<void()> body) {
  try_launch([&](Gpu& gpu) { gpu.launch({stream, name, accesses, duration}, std::move(body)); });
}

void launch_now(uintptr_t stream, std::string_view name, std::span<const Access> accesses,
                int64_t duration, const std::function<void()>& body) {
  try_launch([&](Gpu& gpu) { gpu.launch_now({stream, name, accesses, duration}, body); });
}

void use_on_host(std::string_view name, std::span<const Access> accesses) {
  Locked()->gpu.use_on_host(name, accesses);
}

std::vector<std::string> findings() { return Locked()->gpu.findings.all(); }

Counts counts() { return Locked()->gpu.current_counts(); }

void fail_call(std::string_view name, uint64_t nth, int error, uint64_t times) {
  Locked()->faults.failures.push_back({std::string(name), nth, Result{error}, times});
}

void drop_wait(uint64_t nth) {
  const Locked state;
  state->faults.dropped_waits.insert(state->gpu.counts.stream_waits + nth);
}

void drop_waits_of(uintptr_t stream) { Locked()->faults.streams_without_waits.insert(stream); }

std::vector<uintptr_t> streams() { return Locked()->gpu.streams.created_streams(); }

void deny_attribute(int attribute) {
  Locked()->faults.denied_attributes.insert(Attribute{attribute});
}

}  // namespace fam::soft
