// SPDX-License-Identifier: MIT
#include "base/available_memory.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "base/size.hpp"

namespace fam::base {
namespace {

namespace fs = std::filesystem;

// The number that follows the word `key` in a file, or its first. Nothing if there is none.
std::optional<uint64_t> number_in(const fs::path& file, std::string_view key = {}) {
  std::ifstream input(file);
  for (std::string word; !key.empty() && input >> word && word != key;) {
  }
  uint64_t number = 0;
  return input >> number ? std::optional(number) : std::nullopt;
}

fs::path own_cgroup() {
  constexpr std::string_view kUnified = "0::/";
  std::ifstream input("/proc/self/cgroup");
  for (std::string line; std::getline(input, line);) {
    if (line.starts_with(kUnified)) {
      return line.substr(kUnified.size());
    }
  }
  return {};
}

}  // namespace

uint64_t available_memory() {
  uint64_t least = number_in("/proc/meminfo", "MemAvailable:").value_or(kMaxSize / kKiB) * kKiB;
  for (fs::path group = own_cgroup();; group = group.parent_path()) {
    const fs::path directory = "/sys/fs/cgroup" / group;
    if (const std::optional<uint64_t> limit = number_in(directory / "memory.max")) {
      const uint64_t cache = number_in(directory / "memory.stat", "inactive_file").value_or(0) +
                             number_in(directory / "memory.stat", "active_file").value_or(0);
      const uint64_t used = number_in(directory / "memory.current").value_or(0);
      least = std::min(least, *limit + cache - std::min(used, *limit + cache));
    }
    if (group.empty()) {
      return least;
    }
  }
}

}  // namespace fam::base
