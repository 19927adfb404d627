// SPDX-License-Identifier: MIT
// A libcudart with two devices, whose memory is malloc's and whose work is done at once. It has
// only what libc10_cuda.so and the backend call in the tests.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

namespace fam::fake {

enum class Memory { device, mapped, pinned };  // "mapped" is by the virtual memory calls

void* allocate(Memory kind, size_t size);  // on the current device; cudaFree() takes it back

// What was called, for the tests to read and to clear.
struct Calls {
  std::vector<cudaStream_t> event_records;
  std::vector<cudaStream_t> copies;
  std::vector<cudaStream_t> synchronisations;
  int workspace_clearings = 0;
};
Calls& calls();

constexpr size_t card_bytes = size_t{80} << 30;

}  // namespace fam::fake
