// SPDX-License-Identifier: MIT
#include "pool/host/numa_node.hpp"

#include <numa.h>
#include <numaif.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>

#include "base/error.hpp"
#include "base/size.hpp"

namespace fam::pool::host {
namespace {

using base::fail;
using base::format_size;

// Empty if there is no such file: Linux removes a node's directory with its last memory.
std::string text_of(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

uint64_t number_after(const std::string& text, std::string_view key, size_t from = 0) {
  const size_t at = text.find(key, from);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + key.size()], nullptr, 10);
}

uint32_t checked(uint32_t number) {
  const std::string possible = text_of("/sys/devices/system/node/possible");  // such as "0-3"
  if (possible.empty()) {
    fail(EOPNOTSUPP,
         "this kernel shows no NUMA nodes; use one with CONFIG_NUMA and mount /sys, or use "
         "FAM_TIER_DDR");
  }
  const uint64_t last = std::strtoull(&possible[possible.find_last_of(",-") + 1], nullptr, 10);
  if (number > last) {
    fail(ENXIO, "this machine has no NUMA node {}, since its last is {}; 'famctl numa' lists them",
         number, last);
  }
  return number;
}

// The sum of the high watermarks of the node's zones.
uint64_t reserve_of(uint32_t number) {
  const std::string zones = text_of("/proc/zoneinfo");
  const std::string heading = fmt::format("Node {}, zone", number);
  uint64_t pages = 0;
  for (size_t at = zones.find(heading); at != std::string::npos; at = zones.find(heading, at + 1)) {
    pages += number_after(zones, " high ", at);
  }
  return pages * base::kPageSize;
}

}  // namespace

NumaNode::NumaNode(uint32_t number) : number_(checked(number)), reserve_(reserve_of(number)) {}

void NumaNode::bind(std::span<std::byte> range) const {
  const std::unique_ptr<bitmask, decltype(&numa_bitmask_free)> mask(
      ::numa_bitmask_alloc(number_ + 1), numa_bitmask_free);
  ::numa_bitmask_setbit(mask.get(), number_);
  // Unlike numa_tonode_memory(), this reports its failure, and no global setting weakens it.
  if (::mbind(range.data(), range.size(), MPOL_BIND, mask->maskp, mask->size + 1, 0) != 0) {
    const int code = errno;
    fail(code, "cannot bind memory to NUMA node {}: {}; {}", number_, base::describe(code),
         code == EINVAL ? "add the node to this process's cpuset"
                        : "allow mbind(), which containers may forbid, or use FAM_TIER_DDR");
  }
}

void NumaNode::require_room(uint64_t size) const {
  const std::string counts =
      text_of(fmt::format("/sys/devices/system/node/node{}/meminfo", number_));
  const auto bytes = [&](std::string_view key) { return number_after(counts, key) * base::kKiB; };
  if (bytes("MemTotal:") == 0) {
    fail(ENOSPC, "NUMA node {} has no memory; give it some with 'famctl borrow', or use another",
         number_);
  }
  const uint64_t obtainable = bytes("MemFree:") + bytes("Active(file):") + bytes("Inactive(file):");
  if (const uint64_t room = obtainable - std::min(obtainable, reserve_); size > room) {
    fail(ENOSPC,
         "NUMA node {} has {} available of {}, and cannot hold {} more; lower the budget, or free "
         "or borrow memory there",
         number_, format_size(room), format_size(bytes("MemTotal:")), format_size(size));
  }
}

}  // namespace fam::pool::host
