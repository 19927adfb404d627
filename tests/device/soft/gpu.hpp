// SPDX-License-Identifier: MIT
// The software GPU's parts, and the work that it can queue: kernels, copies and fills.
#pragma once

#include <set>

#include "device/soft/history.hpp"
#include "device/soft/memory.hpp"
#include "device/soft/streams.hpp"

namespace fam::soft {

class Gpu {
 public:
  struct Kernel {
    uintptr_t stream = 0;
    std::string_view name;
    std::span<const Access> accesses;
    int64_t duration = 0;
  };

  void configure(const Settings& changed);
  [[nodiscard]] Counts current_counts() const;

  void launch(const Kernel& kernel, std::function<void()> body);
  void launch_now(const Kernel& kernel, const std::function<void()>& body);
  void use_on_host(std::string_view name, std::span<const Access> accesses);
  void copy(uintptr_t stream, Range to, Range from);
  void fill(uintptr_t stream, Range range, unsigned char value);

  Settings settings;
  Counts counts;
  Findings findings;
  Scheduler scheduler{findings};
  Streams streams{scheduler};
  Memory memory{settings, counts, [this](Range range) { retire(range); }};

 private:
  // Work that has its place in a stream, and has yet to be given to the scheduler.
  struct Placed {
    Work work;
    Clock after;
  };

  Placed place(uintptr_t handle, const char* name, uint64_t duration, RangeSet* link = nullptr);
  Placed place(const Kernel& kernel);
  Placed place_copy(uintptr_t stream, Memory::Place to, Memory::Place from, uint64_t size);
  void submit(Placed placed, std::function<void()> body, Range spoils = {});
  // Gives the bytes that lie in host memory. Leaves in usable_ the accesses that are possible.
  uint64_t locate(const char* name, std::span<const Access> accesses);
  void note_accesses(const Work& work, const Clock& after);
  void retire(Range range);
  const char* intern(std::string_view name);

  History history_{streams.host().clock, findings};
  RangeSet link_in_;  // the times at which it is busy
  RangeSet link_out_;
  uint64_t epoch_ = 0;  // the virtual time of the last configure()
  std::set<std::string, std::less<>> names_;
  std::vector<Access> usable_;
};

}  // namespace fam::soft
