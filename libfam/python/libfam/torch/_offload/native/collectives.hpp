// SPDX-License-Identifier: MIT
// Pins the tensors of a collective until its work has ended. A backend takes their addresses to a
// stream or a thread of its own, of which the pool knows nothing.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "device_runtime.hpp"
#include "operators.hpp"

namespace fam::offload {

class Collectives {
 public:
  struct Pin {
    c10::Storage storage;  // so that the address stays its own
    uint64_t block = 0;
    const void* address = nullptr;
  };

  explicit Collectives(DeviceRuntime& runtime) : runtime_(runtime) {}

  // The operator has returned. One that was asynchronous and gave no work keeps its pins for as
  // long as its tensors live.
  void launched(const at::RecordFunction& function, std::vector<Pin> pins, bool is_synchronous) {
    c10::intrusive_ptr<c10d::Work> work;
    for (const c10::IValue& output : function.outputs()) {
      for_each_leaf(output, [&](const c10::IValue& value) {
        work = value.isCustomClass() ? value.toCustomClass<c10d::Work>() : work;
      });
    }
    if (work && !pins.empty()) {
      const std::scoped_lock held(mutex_);
      pending_.push_back({std::move(work), std::move(pins)});
      any_ = true;
    } else if (is_synchronous) {
      unpin(pins);
    }
  }

  // No lock is held while a work is asked or dropped, since one of Python's takes the
  // interpreter's.
  void poll() {
    if (!any_.load(std::memory_order_relaxed)) {
      return;
    }
    std::list<Pending> polled = take();
    polled.remove_if([&](Pending& pending) { return settle(pending); });
    const std::scoped_lock held(mutex_);
    pending_.splice(pending_.begin(), polled);
    any_ = !pending_.empty();
  }

  // The block closes. What is still at work stays pinned.
  void close() {
    poll();
    take();
  }

 private:
  struct Pending {
    c10::intrusive_ptr<c10d::Work> work;
    std::vector<Pin> pins;
    std::optional<c10::Event> dropped;  // where the program's stream was when it had let go
  };

  std::list<Pending> take() {
    const std::scoped_lock held(mutex_);
    any_ = false;
    return std::exchange(pending_, {});
  }

  // A program waits for a work before it drops it. So one that has not ended when the device gets
  // to that point may never say so. It must not keep its tensors alive, but they keep their pins.
  bool settle(Pending& pending) {
    try {
      const bool is_overdue = pending.dropped && pending.dropped->query();
      if (pending.work->isCompleted()) {
        unpin(pending.pins);
        return true;
      }
      if (!pending.dropped && pending.work.use_count() == 1) {
        const c10::Device device = pending.pins.front().storage.device();
        pending.dropped.emplace(device.type());
        pending.dropped->record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
      }
      return is_overdue;
    } catch (const std::exception&) {
      return true;  // whoever waits for it hears why
    }
  }

  void unpin(const std::vector<Pin>& pins) {
    for (const Pin& pin : pins) {
      runtime_.unpin(pin.block, pin.address);
    }
  }

  DeviceRuntime& runtime_;
  std::mutex mutex_;
  std::list<Pending> pending_;
  std::atomic<bool> any_ = false;
};

}  // namespace fam::offload
