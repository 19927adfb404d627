// SPDX-License-Identifier: MIT
// What every call of the driver passes through: the lock, injected faults and the current context.
#pragma once

#include <mutex>
#include <set>
#include <type_traits>

#include "device/soft/gpu.hpp"

namespace fam::soft {

struct Faults {
  struct Failure {
    std::string name;  // empty for any call
    uint64_t calls_before = 0;
    Result result{};
    uint64_t times = 0;
  };

  std::vector<Failure> failures;
  std::set<uint64_t> dropped_waits;  // as Counts::stream_waits numbers them
  std::set<uintptr_t> streams_without_waits;
  std::set<Attribute> denied_attributes;
};

// The lock guards all the rest. It is recursive because a kernel's body may call the driver.
struct Process {
  std::recursive_mutex lock;
  Gpu gpu;
  Faults faults;
  bool initialised = false;
};

// It is never destroyed, so that other libraries' destructors can call the driver.
Process& process();

// The depth of the thread's stack of contexts. There is only one context, so that says it all.
size_t& context_depth();
ContextHandle primary_context();

// As the errors that cuda.h lists for the call imply.
enum class Needs { kNothing, kInit, kContext };

// Counts the call, and gives the result that a test has injected, if any. Throws Refusal.
Result admit(std::string_view name, Needs needs);
Result report(std::string_view name, const Refusal& refusal);

// `body` takes the Gpu, and gives a Result or nothing.
template <typename Body>
Result call(std::string_view name, Needs needs, const Body& body) {
  const std::scoped_lock lock(process().lock);
  try {
    if (const Result injected = admit(name, needs); injected != Result::kSuccess) {
      return injected;
    }
    if constexpr (std::is_void_v<std::invoke_result_t<Body, Gpu&>>) {
      body(process().gpu);
      return Result::kSuccess;
    } else {
      return body(process().gpu);
    }
  } catch (const Refusal& refusal) {
    return report(name, refusal);
  }
}

// For the place of a call's result.
template <typename T>
T& out(T* pointer) {
  require(pointer != nullptr, "a pointer is null");
  return *pointer;
}

inline uintptr_t number_of(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

}  // namespace fam::soft
