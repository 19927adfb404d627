// SPDX-License-Identifier: MIT
#include "device/soft/calls.hpp"

namespace fam::soft {
namespace {

std::string_view without_version(std::string_view name) { return name.substr(0, name.find('_')); }

Result injected_result(std::vector<Faults::Failure>& failures, std::string_view name) {
  Result result = Result::kSuccess;
  for (Faults::Failure& failure : failures) {
    if (!failure.name.empty() && without_version(failure.name) != without_version(name)) {
      continue;
    }
    if (failure.calls_before > 0) {
      --failure.calls_before;
    } else if (failure.times > 0) {
      --failure.times;
      result = failure.result;
    }
  }
  return result;
}

}  // namespace

Process& process() {
  static auto* const only = new Process;
  return *only;
}

size_t& context_depth() {
  thread_local size_t depth = 0;
  return depth;
}

ContextHandle primary_context() { return reinterpret_cast<ContextHandle>(&process()); }

Result admit(std::string_view name, Needs needs) {
  Process& state = process();
  ++state.gpu.counts.calls;
  require(needs == Needs::kNothing || state.initialised, "cuInit has not been called",
          kNotInitialized);
  if (needs == Needs::kContext) {
    require(context_depth() > 0, "the thread has no current context", kInvalidContext);
    require(state.gpu.counts.context_references > 0, "the context was released", kInvalidContext);
  }
  return injected_result(state.faults.failures, name);
}

Result report(std::string_view name, const Refusal& refusal) {
  if (refusal.result() != Result::kOutOfMemory) {
    process().gpu.findings.add(std::string(without_version(name)) + ": " + refusal.what());
  }
  return refusal.result();
}

}  // namespace fam::soft
