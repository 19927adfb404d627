// SPDX-License-Identifier: MIT
#include "python/offload/interruption.hpp"

#include <Python.h>
#include <unistd.h>

#include <utility>

namespace fam::offload {
namespace {

struct Raised {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
};

thread_local Raised raised;

}  // namespace

bool is_interrupted(bool is_in_block) noexcept {
  if (raised.type != nullptr) {
    return true;
  }
  if (::gettid() != ::getpid()) {
    return false;  // handlers run only in the main thread
  }
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool has_raised = PyErr_CheckSignals() != 0;
  if (has_raised) {
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
  }
  // In a block that would strike its own code for leaving, before that has begun.
  if (has_raised && !is_in_block) {
    Py_AddPendingCall([](void* /*argument*/) { return take_interruption() ? -1 : 0; }, nullptr);
  }
  PyGILState_Release(state);
  return has_raised;
}

bool take_interruption() noexcept {
  const auto [type, value, traceback] = std::exchange(raised, {});
  if (type != nullptr) {
    PyErr_Restore(type, value, traceback);
  }
  return type != nullptr;
}

}  // namespace fam::offload
