// SPDX-License-Identifier: MIT
// Writes the trace of the step that is running, but for its times.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "step/slab.hpp"
#include "step/trace.hpp"

namespace fam::step {

// Past its limits or without memory, it gives the step up.
class Recorder {
 public:
  // Records from here on, with the slabs that there are.
  void begin_step() noexcept;
  // Null if the step was given up, or had no operator.
  std::shared_ptr<Trace> end_step() noexcept;

  // In this order: name(), use() for each operand, and begin() once the key is known.
  void name(uint32_t label) noexcept;
  void use(const Slab& slab, plan::Access access, uint32_t slot) noexcept;
  void begin() noexcept;

  // Every slab is announced, whether or not a step is being recorded.
  void born(Slab& slab, bool in_operator);
  void died(Slab& slab) noexcept;
  void relabel(const Slab& slab) noexcept;
  void set_planned_size(const Slab& slab, uint64_t size) noexcept;

  [[nodiscard]] bool recording() const { return recording_; }
  [[nodiscard]] const Trace& trace() const { return trace_; }
  [[nodiscard]] uint32_t begun() const { return static_cast<uint32_t>(trace_.operators.size()); }
  [[nodiscard]] std::span<Slab* const> live() const { return live_; }
  [[nodiscard]] uint64_t live_bytes() const { return live_bytes_; }

 private:
  template <typename Item>
  bool append(std::vector<Item>& items, const Item& item, size_t limit) noexcept;
  void note_peaks() noexcept;

  std::vector<Slab*> live_;
  uint64_t live_bytes_ = 0;
  uint64_t shared_bytes_ = 0;
  uint64_t serial_ = 0;
  Trace trace_;
  bool recording_ = false;
  uint64_t births_ = 0;  // a hash of the sizes allocated since the last name(), in any order
};

}  // namespace fam::step
