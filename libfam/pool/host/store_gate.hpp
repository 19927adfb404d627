// SPDX-License-Identifier: MIT
// Control over one slab: stores wait while it moves and are noticed while it is clean, and every
// access waits while it is shut.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "pool/host/address_range.hpp"
#include "pool/host/bell.hpp"

namespace fam::pool {
struct Slab;
}  // namespace fam::pool

namespace fam::pool::host {

// What the fault handler tells a pool.
struct GateEvents {
  void count_touch(uint64_t size) noexcept {
    ++touches;
    touched_bytes += size;
  }

  std::atomic<bool> spoiled = false;  // a store has ended a watch
  std::atomic<bool> touched = false;  // a thread waits at a shut gate
  std::atomic<bool> damaged = false;  // zeros stand in for a slab
  std::atomic<bool> may_stand_in = false;
  std::atomic<uint64_t> touches = 0;
  std::atomic<uint64_t> touched_bytes = 0;
  std::atomic<Nanos> waited = 0;
  Bell bell;  // the mover's
};

// The fault handler calls find(), admit() and stand_in(), which take no lock and allocate nothing.
class StoreGate {
 public:
  // Starts open.
  StoreGate(std::span<std::byte> range, GateEvents& events, Slab& slab);
  StoreGate(const StoreGate&) = delete;
  StoreGate& operator=(const StoreGate&) = delete;
  ~StoreGate();

  // The gate of the slab at an address, in any pool, or null.
  static StoreGate* find(const void* address) noexcept;

  // Null unless it is in the pool that has these events. Not once that pool is dissolved.
  [[nodiscard]] Slab* slab_in(const GateEvents& events) const {
    return &events == &events_ ? slab_ : nullptr;
  }

  // Waits for a move to end, then makes the slab writable; or for a shut gate to open. False if
  // the access can never succeed.
  [[nodiscard]] bool admit() noexcept;
  // For an access that has met a fault of its tier: puts zeros in the slab's place, if the pool
  // allows that. False if the access can never succeed.
  [[nodiscard]] bool stand_in(int code) noexcept;
  // The errno of that fault, once.
  int take_damage() noexcept { return damage_.exchange(0); }
  // Opens or shuts it, outside the handler. The first throws base::Error; the second gives an
  // errno.
  void set(Access access);
  [[nodiscard]] int try_set(Access access) noexcept;

  [[nodiscard]] bool shut() const noexcept { return shut_; }
  // Whether a thread waits for it to open.
  [[nodiscard]] bool touched() const noexcept { return shut_ && touched_; }

  // Whether nothing has been stored since the watch began.
  [[nodiscard]] bool watched() const noexcept { return state_ == kWatched; }

  // In a forked child: from now on, faults in the slab are the program's.
  void abandon() noexcept { state_ = kAbandoned; }

  class Closure;

 private:
  enum State : uint32_t {
    kOpen,     // mapped writable
    kWatched,  // mapped read-only
    kShut,     // mapped inaccessible
    kHeld,     // one thread is changing the mapping
    kAwaited,  // held, and others sleep on the state
    kAbandoned,
  };

  static State state_for(Access access) noexcept;
  void await_opening(uint32_t seen) noexcept;
  State hold() noexcept;
  void let_go(State state) noexcept;

  std::span<std::byte> range_;
  GateEvents& events_;
  Slab* slab_;
  std::atomic<State> state_ = kOpen;
  std::atomic<bool> shut_ = false;  // even while it is held
  std::atomic<bool> touched_ = false;
  std::atomic<int> damage_ = 0;
  uint64_t remaps_ = 0;  // guarded by holding the gate
  Bell openings_;
};

// While it lasts, stores to the slab wait. For a thread that has its signals blocked.
class StoreGate::Closure {
 public:
  explicit Closure(StoreGate& gate);
  Closure(const Closure&) = delete;
  Closure& operator=(const Closure&) = delete;
  // Watches the slab if it is now mapped read-only.
  ~Closure();

  // kRead if the slab was watched right up to the closure.
  [[nodiscard]] Access before() const;
  // Without this call, the gate and the protection go back to what they were.
  void remapped(Access access) {
    after_ = state_for(access);
    ++gate_.remaps_;
  }

 private:
  void restore() noexcept;

  StoreGate& gate_;
  State before_;
  std::optional<State> after_;
};

}  // namespace fam::pool::host
