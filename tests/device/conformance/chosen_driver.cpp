// SPDX-License-Identifier: MIT
// Runs the conformance tests on the driver that FAM_TEST_CUDA_DRIVER names, such as libcuda.so.1,
// or else on the software GPU that lies beside this program.
#include <cstdlib>
#include <filesystem>

#include "device/conformance/conformance.hpp"
#include "pool/device/cuda/cuda.hpp"

namespace fam::pool::device {
namespace {

std::string driver() {
  const char* const chosen = std::getenv("FAM_TEST_CUDA_DRIVER");
  if (chosen != nullptr && *chosen != '\0') {
    return chosen;
  }
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("libsoftcuda.so");
}

std::unique_ptr<Device> open() {
  // This one keeps the context, which takes a real driver long to create, from test to test.
  static const std::unique_ptr<Device> first = open_cuda(0, driver());
  testing::Test::RecordProperty("driver", driver());
  return open_cuda(0, driver());
}

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::Values(Subject{"ChosenDriver", open}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace fam::pool::device
