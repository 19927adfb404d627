// SPDX-License-Identifier: MIT
#include "python/offload/runtime.hpp"

#include <Python.h>

#include "python/offload/session.hpp"

namespace fam::offload {
namespace {

// A thread that works beside a block's owner, as a loader does. What its operators allocate lies in
// the block's pool, but they are not declared: their order among the owner's varies, and would fit
// no plan.
struct Guest {
  std::shared_ptr<Session> host;  // during an operator
  uint32_t depth = 0;
};

thread_local Guest guest;

Session* own_session() noexcept {
  Session* const session = Session::of_this_thread();
  return session != nullptr && session->is_open() ? session : nullptr;
}

// A library's own threads, such as Gloo's, have the kernel fill the tensors that they make.
std::shared_ptr<Session> host_of_this_thread() noexcept {
  return PyGILState_GetThisThreadState() != nullptr ? Session::only() : nullptr;
}

class Sessions final : public Runtime {
 public:
  bool serves_this_thread() noexcept override {
    return own_session() != nullptr || host_of_this_thread();
  }

  bool begin(const char* name, const Operand* operands, size_t count) noexcept override {
    if (guest.depth == 0) {
      if (Session* const session = own_session()) {
        return session->begin(name, {operands, count});
      }
      guest.host = host_of_this_thread();
    }
    guest.depth += guest.host ? 1 : 0;
    return guest.depth > 0;
  }

  void end() noexcept override {
    if (guest.depth == 0) {
      Session::of_this_thread()->end();
    } else if (--guest.depth == 0) {
      guest.host.reset();
    }
  }

  Allocation allocate(size_t size, bool may_fail) noexcept override {
    if (guest.depth > 0) {
      return {guest.host->allocate_for_guest(size)};
    }
    Session* const session = Session::of_this_thread();
    return session != nullptr ? session->allocate(size, may_fail) : Allocation{};
  }

  bool release(void* buffer) noexcept override { return Session::release(buffer); }

  Allocation copy_in(const void* data, size_t size, size_t offset) noexcept override {
    Session* const session = Session::of_this_thread();
    return session != nullptr
               ? session->copy_in({static_cast<const std::byte*>(data), size}, offset)
               : Allocation{};
  }

  bool is_managed(const void* buffer) noexcept override {
    const std::shared_ptr<Session> session = Session::of(buffer);
    return session && session->is_open();
  }

  bool is_own(const void* buffer) noexcept override {
    const Session* const session = own_session();
    return session != nullptr && Session::of(buffer).get() == session;
  }

  bool hold(const void* buffer) noexcept override { return Session::hold(buffer); }
  void let_go(const void* buffer) noexcept override { Session::let_go(buffer); }
  bool settle_if_held(const void* buffer) noexcept override {
    return Session::settle_if_held(buffer);
  }

  void between_operators(const void* buffer, void (*action)(void*),
                         void* context) noexcept override {
    if (const std::shared_ptr<Session> session = Session::of(buffer)) {
      session->between_operators(buffer, action, context);
    } else {
      action(context);
    }
  }
};

}  // namespace

Runtime& runtime() {
  static Sessions instance;
  return instance;
}

}  // namespace fam::offload
