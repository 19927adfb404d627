// SPDX-License-Identifier: MIT
#include "device/soft/gpu.hpp"

#include <cmath>
#include <cstring>

#include "device/soft/pages.hpp"

namespace fam::soft {
namespace {

// In bytes a second. A copy within an H100 reads and writes, at about 3 TB/s together.
constexpr double kDeviceBandwidth = 1.5e12;

uint64_t nanoseconds(uint64_t bytes, double bandwidth) {
  return std::llround(static_cast<double>(bytes) * 1e9 / bandwidth);
}

Range range_of(const Access& access) { return Range::of(access.address, access.size); }

}  // namespace

void Gpu::configure(const Settings& changed) {
  if (changed.granularity == 0 || (changed.granularity & (changed.granularity - 1)) != 0 ||
      !(changed.bandwidth > 0) || changed.copy_latency < 0) {
    throw std::invalid_argument(
        "the granularity must be a power of two, the bandwidth positive and the latency not "
        "negative");
  }
  streams.synchronize(streams.all_work());
  epoch_ = streams.host().time;
  history_.clear();
  findings.clear();
  settings = changed;
  scheduler.configure(settings.schedule, settings.seed);
  counts = {.device_bytes = counts.device_bytes,
            .peak_device_bytes = counts.device_bytes,
            .pinned_bytes = counts.pinned_bytes,
            .context_references = counts.context_references};
}

Counts Gpu::current_counts() const {
  Counts current = counts;
  current.now = static_cast<int64_t>(streams.all_work().time - epoch_);
  current.handles = streams.handles() + memory.handles();
  return current;
}

const char* Gpu::intern(std::string_view name) {
  const auto it = names_.find(name);
  return (it != names_.end() ? it : names_.emplace(name).first)->c_str();
}

void Gpu::retire(Range range) {
  if (!history_.retire(range)) {
    scheduler.drain();  // while the pages are still there
  }
}

Gpu::Placed Gpu::place(uintptr_t handle, const char* name, uint64_t duration, RangeSet* link) {
  Stream& stream = streams.stream(handle);
  streams.catch_up(stream);
  Range time = Range::of(stream.end.time, duration);
  if (link != nullptr && duration != 0) {
    link->remove({0, streams.host().time});
    time = link->first_gap(time.begin, duration);
    link->add(time);
  }
  Clock after = stream.end.clock;
  return {{name, handle, streams.append(stream, time.end)}, std::move(after)};
}

void Gpu::submit(Placed placed, std::function<void()> body, Range spoils) {
  scheduler.enqueue(placed.work.tick.slot, {std::move(body), spoils, std::move(placed.after)});
  scheduler.advance();
}

uint64_t Gpu::locate(const char* name, std::span<const Access> accesses) {
  uint64_t host_bytes = 0;
  usable_.clear();
  for (const Access& access : accesses) {
    if (access.size == 0) {
      continue;
    }
    try {
      const Memory::Place where = memory.locate(range_of(access));
      if (where.pageable()) {
        throw Refusal(kIllegalAddress,
                      "the " + range_of(access).text() + " are neither the device's nor pinned");
      }
      host_bytes += where.on_device() ? 0 : access.size;
      usable_.push_back(access);
    } catch (const Refusal& refusal) {
      findings.add(std::string("bad access by '") + name + "': " + refusal.what());
    }
  }
  return host_bytes;
}

// Reads come first, since a write makes the history forget that the bytes were torn.
void Gpu::note_accesses(const Work& work, const Clock& after) {
  for (const Access& access : usable_) {
    if (!access.writes) {
      history_.read(work, after, range_of(access));
    }
  }
  for (const Access& access : usable_) {
    if (access.writes) {
      history_.write(work, after, range_of(access));
    }
  }
}

Gpu::Placed Gpu::place(const Kernel& kernel) {
  require(kernel.duration >= 0, "the duration is negative");
  const char* const name = intern(kernel.name);
  const uint64_t host_bytes = locate(name, kernel.accesses);
  Placed placed =
      place(kernel.stream, name, kernel.duration + nanoseconds(host_bytes, settings.bandwidth));
  counts.kernel_host_bytes += host_bytes;
  placed.work.is_kernel = true;
  // The stream's clock covers the kernel itself, whose accesses may overlap.
  note_accesses(placed.work, streams.stream(kernel.stream).end.clock);
  return placed;
}

void Gpu::launch(const Kernel& kernel, std::function<void()> body) {
  submit(place(kernel), std::move(body));
}

void Gpu::launch_now(const Kernel& kernel, const std::function<void()>& body) {
  const Placed placed = place(kernel);
  scheduler.run_now(placed.work.tick.slot, placed.after, body);
  scheduler.advance();
}

void Gpu::use_on_host(std::string_view name, std::span<const Access> accesses) {
  const Work work{intern(name)};
  locate(work.name, accesses);
  for (const Access& access : usable_) {
    if (memory.locate(range_of(access)).on_device()) {
      findings.add("bad access by " + work.text() + ": the " + range_of(access).text() +
                   " are the device's");
    }
  }
  note_accesses(work, streams.host().clock);
}

Gpu::Placed Gpu::place_copy(uintptr_t stream, Memory::Place to, Memory::Place from, uint64_t size) {
  const auto time = [&](double speed) { return settings.copy_latency + nanoseconds(size, speed); };
  if (to.on_device() == from.on_device()) {
    return to.on_device() ? place(stream, "copy on the device", time(kDeviceBandwidth))
                          : place(stream, "copy on the host", time(settings.bandwidth));
  }
  const bool in = to.on_device();
  Placed placed = place(stream, in ? "copy in" : "copy out", time(settings.bandwidth),
                        in ? &link_in_ : &link_out_);
  (in ? counts.bytes_in : counts.bytes_out) += size;
  return placed;
}

// As CUDA does, it stages a pageable source before it returns, and returns only after the copy if
// the target is pageable or both ends are on the host.
void Gpu::copy(uintptr_t stream, Range to, Range from) {
  const Memory::Place target = memory.locate(to);
  const Memory::Place source = memory.locate(from);
  require(!to.overlaps(from), "the source and the target overlap");
  const bool hollow = target.hollow || source.hollow;
  Placed placed = place_copy(stream, target, source, to.size());

  std::weak_ptr<Copy> tracked;
  std::vector<std::byte> staged;
  if (!source.pageable() && !target.pageable()) {
    tracked = history_.copy(placed.work, placed.after, to, from);
  } else if (!source.pageable()) {
    history_.read(placed.work, placed.after, from);
  } else if (!target.pageable()) {
    history_.write(placed.work, placed.after, to);
  }
  if (source.pageable() && target.on_device() && !hollow) {
    staged.assign(from.data(), from.data() + from.size());
  }

  if (hollow) {
    submit(std::move(placed), {});
  } else {
    auto body = [to, from, tracked, staged = std::move(staged)] {
      const std::shared_ptr<Copy> copy = tracked.lock();
      if (copy && !copy->torn_by.empty()) {
        pages::poison(to);
        return;
      }
      std::memcpy(to.data(), staged.empty() ? from.data() : staged.data(), to.size());
      if (copy) {
        copy->has_landed = true;
      }
    };
    submit(std::move(placed), std::move(body), to);
  }

  const bool blocks = target.pageable() || (!target.on_device() && !source.on_device());
  counts.host_waits += blocks || source.pageable() ? 1 : 0;
  if (blocks) {
    streams.synchronize(streams.stream(stream).end);
  }
}

void Gpu::fill(uintptr_t stream, Range range, unsigned char value) {
  const Memory::Place where = memory.locate(range);
  require(!where.pageable(), "the memory is neither the device's nor pinned");
  const double speed = where.on_device() ? kDeviceBandwidth : settings.bandwidth;
  Placed placed = place(stream, "fill", settings.copy_latency + nanoseconds(range.size(), speed));
  history_.write(placed.work, placed.after, range);
  std::function<void()> body;
  if (!where.hollow) {
    body = [range, value] { std::memset(range.data(), value, range.size()); };
  }
  submit(std::move(placed), std::move(body));
}

}  // namespace fam::soft
