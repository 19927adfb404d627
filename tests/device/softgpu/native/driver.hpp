// SPDX-License-Identifier: MIT
// The software GPU as PyTorch's side sees it: the driver's calls, and one device.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <cstdint>

#include "device/soft/driver.hpp"
#include "device/soft/soft.hpp"

namespace fam::softgpu {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
inline const c10::Device kDevice(kType, 0);

// Makes the primary context current on this thread, as each call of CUDA's runtime does.
void enter_context();
// Throws c10::Error unless the result is success.
void check(soft::Result result, const char* call);

#define SOFTGPU_CALL(call) (::fam::softgpu::enter_context(), ::fam::softgpu::check(call, #call))

// A stream's id in PyTorch is the driver's handle. The default stream is the null stream.
inline soft::StreamHandle handle_of(uintptr_t stream) {
  return reinterpret_cast<soft::StreamHandle>(stream);
}
inline soft::StreamHandle handle_of(c10::Stream stream) { return handle_of(stream.id()); }

uintptr_t current_stream();
// A stream that does not wait for the null stream.
uintptr_t create_stream();
void synchronize_current_stream();

// The caller destroys the event.
soft::EventHandle record_event(uintptr_t stream);
bool has_happened(soft::EventHandle event);
void destroy_event(soft::EventHandle event) noexcept;

}  // namespace fam::softgpu
