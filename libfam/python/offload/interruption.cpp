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

bool is_interrupted(bool keeps_exception) noexcept {
  if (raised.type != nullptr) {
    return true;
  }
  if (::gettid() != ::getpid()) {
    return false;  // handlers run only in the main thread
  }
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool has_raised = PyErr_CheckSignals() != 0;
  if (has_raised && keeps_exception) {
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
  } else if (has_raised) {
    PyErr_Clear();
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
