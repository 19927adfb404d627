// SPDX-License-Identifier: MIT
// What a pool takes from its process: addresses, mappings, and RAM for what lies in a file.
#include <libfam/step.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>

#include "fixture.hpp"

namespace fam::test {
namespace {

constexpr uint64_t kUnit = 64 * kKiB;

// The line of /proc/self/maps that has the buffer's first byte.
std::string mapping_of(Bytes buffer) {
  const auto address = reinterpret_cast<uintptr_t>(buffer.data());
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (std::stoull(line, nullptr, 16) <= address &&
        address < std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) {
      return line;
    }
  }
  return {};
}

bool is_paged_from_a_file(Bytes buffer) {
  const std::string directory = std::filesystem::canonical(testing::TempDir());
  return mapping_of(buffer).find(" " + directory + "/") != std::string::npos;
}

uint64_t address_space() {
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * kPage;
}

// Runs `check` in a child that was forked before `meanwhile` ran in the parent.
bool holds_in_earlier_child(const std::function<bool()>& check,
                            const std::function<void()>& meanwhile) {
  std::array<int, 2> ends{};
  EXPECT_EQ(::pipe(ends.data()), 0);
  const pid_t child = ::fork();
  if (child == 0) {
    ::close(ends[1]);
    char byte = 0;
    ::_exit(::read(ends[0], &byte, 1) == 0 && check() ? 0 : 1);
  }
  meanwhile();
  ::close(ends[0]);
  ::close(ends[1]);
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

using Footprint = PoolTest;

TEST_F(Footprint, ABudgetTakesAddressesOnlyAsItIsUsed) {
  constexpr uint64_t kBudget = 1024 * 1024 * kMiB;
  const uint64_t before = address_space();
  create({ddr(kBudget), file(kBudget)});
  // Several segments of each tier's view, and none of them whole.
  const Bytes small = alloc(kMiB + kPage, 1);
  const Bytes large = alloc(35 * kMiB, 2);
  ASSERT_OK(evict(small));
  ASSERT_OK(evict(large));
  EXPECT_TRUE(holds(large, 2));
  ASSERT_OK(prefetch(large));
  EXPECT_TRUE(holds(small, 1));
  EXPECT_TRUE(holds(large, 2));
  EXPECT_LT(address_space(), before + 1024 * kMiB);
}

TEST_F(Footprint, MoreBuffersThanMappingsShareSlabs) {
  uint64_t mappings = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> mappings;
  if (mappings > 100'000 || std::filesystem::space(testing::TempDir()).available < 8192 * kMiB) {
    GTEST_SKIP() << "to run out of mappings would take too much of the disk here";
  }
  create({file(8192 * kMiB)});  // in which untouched pages take no RAM
  const uint64_t size = info().slab_size / 4 + 1;
  std::vector<Bytes> buffers(mappings / 2 + 100);
  std::ranges::generate(buffers, [&] { return alloc(size); });
  // Only a few neighbours of each kind, since the kernel reads far ahead of a touch.
  const std::array<uint64_t, 4> touched = {0, 1, buffers.size() - 2, buffers.size() - 1};
  for (const uint64_t index : touched) {
    fill(buffers[index], index);
  }
  EXPECT_GT(locate(buffers.back()).slab_size, info().slab_size);
  for (const uint64_t index : touched) {
    EXPECT_TRUE(holds(buffers[index], index));
  }
  for (const Bytes buffer : buffers) {
    ASSERT_OK(release(buffer));
  }
  EXPECT_EQ(locate(alloc(size)).slab_size, size - 1 + kPage);
}

TEST_F(Footprint, ADissolvedBufferStaysInItsFileUntilItIsFreed) {
  create({hbm(2 * kUnit), file(kMiB)});
  const Bytes first = alloc(kUnit, 1);
  const Bytes second = alloc(kUnit, 2);
  ASSERT_OK(evict(first));
  ASSERT_OK(evict(second));
  ASSERT_OK(fam_pool_set_strict(pool_, 1));
  ASSERT_OK(fam_pool_dissolve(pool_));
  ASSERT_OK(fam_pool_trim(pool_));

  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  EXPECT_EQ(::write(ends[1], first.data(), kPage), kPage);
  EXPECT_EQ(::read(ends[0], second.data(), kPage), kPage);
  ::close(ends[0]);
  ::close(ends[1]);
  EXPECT_TRUE(holds(second.first(kPage), 1));
  EXPECT_TRUE(is_paged_from_a_file(second));
  EXPECT_NE(mapping_of(second).find("rw-s"), std::string::npos) << "stores must reach the file";

  EXPECT_EQ(tier(1).held_bytes, 2 * kUnit);
  ASSERT_OK(release(second));
  EXPECT_EQ(tier(1).held_bytes, kUnit);
  EXPECT_TRUE(holds(first, 1));
  ASSERT_OK(release(first));
  EXPECT_EQ(tier(1).held_bytes, 0);
}

TEST_F(Footprint, ChildrenInARowShareOneCopyOnTheDisk) {
  create({ddr(kUnit), file(kMiB)});
  const Bytes buffer = alloc(kUnit, 1);
  ASSERT_OK(evict(buffer));
  // A copy that is made anew is closed only in the parent, so the first child keeps its inode
  // taken.
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const auto report = [&] {
    const std::string line = mapping_of(buffer);
    return is_paged_from_a_file(buffer) && ::write(ends[1], line.data(), line.size()) > 0;
  };
  EXPECT_TRUE(holds_in_earlier_child(report, [&] { EXPECT_EQ(in_child(std::not_fn(report)), 0); }));
  std::string lines(kPage, 0);
  lines.resize(static_cast<size_t>(std::max(::read(ends[0], lines.data(), kPage), ssize_t{0})));
  ::close(ends[0]);
  ::close(ends[1]);
  EXPECT_EQ(lines.substr(0, lines.size() / 2), lines.substr(lines.size() / 2));
}

TEST_F(Footprint, AChildSeesNothingThatTheParentDoesLater) {
  std::mt19937 random(7);
  create({hbm(4 * kUnit), ddr(4 * kUnit), file(4 * kMiB)}, kUnit);
  std::vector<std::pair<Bytes, uint64_t>> live;
  const auto change = [&] {
    for (int count = 0; count < 6; ++count) {
      const uint64_t seed = random();
      const auto chosen = live.begin() + static_cast<ptrdiff_t>(random() % (live.size() + 1));
      if (chosen == live.end()) {
        live.emplace_back(alloc(1 + random() % kUnit, seed), seed);
      } else if (seed % 4 == 0) {
        EXPECT_OK(release(chosen->first));
        live.erase(chosen);
      } else {
        fill(chosen->first, chosen->second = seed);
      }
    }
  };
  const auto intact = [&] {
    return std::ranges::all_of(live, [](const auto& one) { return holds(one.first, one.second); });
  };
  for (uint64_t seed = 0; seed < 30; ++seed) {
    live.emplace_back(alloc(1 + random() % kUnit, seed), seed);
  }
  for (int round = 0; round < 12; ++round) {
    ASSERT_OK(round == 8 ? fam_pool_dissolve(pool_) : fam_pool_set_strict(pool_, round / 4 % 2));
    EXPECT_TRUE(holds_in_earlier_child(intact, change)) << "round " << round;
    EXPECT_TRUE(intact());
  }
}

}  // namespace
}  // namespace fam::test
