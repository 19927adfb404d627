// SPDX-License-Identifier: MIT
#include "fabric/driver_watch.hpp"

#include <linux/fam.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "fabric/control.hpp"
#include "fabric/monitor.hpp"
#include "fabric/process.hpp"

namespace fam::fabric {
namespace {

// Gathers what the events say of one window. Thread-safe.
class Listener {
 public:
  Listener(std::unique_ptr<Subscription> events, uint64_t window)
      : events_(std::move(events)), window_(window), monitor_([this] {
          const std::scoped_lock held(mutex_);
          drain();
          return Monitor::Wait{.fd = gone_ ? -1 : events_->fd()};
        }) {
    monitor_.start();  // or the queue would overflow while the program is idle
  }

  std::optional<std::vector<Range>> take() {
    const std::scoped_lock held(mutex_);
    drain();
    if (!std::exchange(changed_, false)) {
      return std::nullopt;
    }
    return std::exchange(poison_, {});
  }

 private:
  void drain() {
    try {
      while (const std::optional<fam_event> event = gone_ ? std::nullopt : events_->take()) {
        note(*event);
      }
    } catch (const Refusal&) {
      gone_ = changed_ = true;
    }
  }

  void note(const fam_event& event) {
    if (event.type == FAM_EVENT_POISONED || event.type == FAM_EVENT_CLEARED) {
      const Range range{event.offset, event.length};
      if (event.id == window_ && std::ranges::find(poison_, range) == poison_.end()) {
        poison_.push_back(range);
        changed_ = true;
      }
    } else if (event.type != FAM_EVENT_DIED) {
      changed_ = true;
    }
  }

  std::mutex mutex_;  // guards all but the monitor
  std::unique_ptr<Subscription> events_;
  const uint64_t window_;
  std::vector<Range> poison_;
  bool changed_ = false;
  bool gone_ = false;
  Monitor monitor_;
};

class DriverWatch final : public FaultWatch {
 public:
  DriverWatch(std::unique_ptr<Subscription> events, int file, uint64_t window)
      : listener_(std::make_shared<Listener>(std::move(events), window)), file_(file) {}
  DriverWatch(const DriverWatch&) = delete;
  DriverWatch& operator=(const DriverWatch&) = delete;
  ~DriverWatch() override {
    if (origin_.inherited()) {
      abandon(std::move(listener_));  // a child lacks its thread
    }
  }

  std::optional<Access> take() override {
    std::optional<std::vector<Range>> poison = listener_->take();
    if (!poison) {
      return std::nullopt;
    }
    try {
      ask(*poison);
    } catch (const Refusal& refusal) {
      // After any other the switch is away, and its return is an event too.
      if (refusal.code() == ENODEV || refusal.code() == ENOENT) {
        verdict_ = {.error = refusal.code() == ENODEV ? ENODEV : EKEYREVOKED};
      }
    }
    return Access{.verdict = verdict_, .poison = std::move(*poison)};
  }

 private:
  // For the poison too, since events may have been missed.
  void ask(std::vector<Range>& poison) {
    fam_ioc_stat stat{};
    control(file_, FAM_IOC_STAT, stat);
    const fam_ioc_access& access = stat.window.access;
    verdict_ = {.error = static_cast<int>(access.error)};
    if (access.wait_ms != 0) {
      verdict_.waits_until = Time::clock::now() + std::chrono::milliseconds(access.wait_ms);
    }
    if ((access.flags & FAM_IOC_ACCESS_POISONED) == 0) {
      return;
    }
    std::vector<fam_ioc_range> ranges;
    for (fam_ioc_poisoned asked{.count = 1}; asked.count != ranges.size();) {
      ranges.resize(asked.count);
      asked.ranges = reinterpret_cast<uintptr_t>(ranges.data());
      control(file_, FAM_IOC_POISONED, asked);
    }
    for (const fam_ioc_range& range : ranges) {
      poison.push_back({range.offset, range.length});
    }
  }

  std::shared_ptr<Listener> listener_;
  const int file_;
  Verdict verdict_;
  const Origin origin_;
};

}  // namespace

std::unique_ptr<FaultWatch> watch_by_events(std::unique_ptr<Subscription> events, int file,
                                            uint64_t window) {
  return std::make_unique<DriverWatch>(std::move(events), file, window);
}

}  // namespace fam::fabric
