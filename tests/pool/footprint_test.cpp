// SPDX-License-Identifier: MIT
// What a pool takes from its process: addresses, mappings, and RAM for what lies in a file.
#include <fcntl.h>
#include <libfam/step.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <thread>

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

// Of those that the kernel has for whatever is mapped there.
uint64_t pages_in_ram(Bytes buffer) {
  std::vector<unsigned char> pages(buffer.size() / kPage);
  EXPECT_EQ(::mincore(buffer.data(), buffer.size(), pages.data()), 0);
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

bool has_direct_io(const char* directory) {
  const int fd = ::open(directory, O_TMPFILE | O_RDWR | O_DIRECT, 0600);
  struct statfs kind {};
  const bool has = fd >= 0 && ::fstatfs(fd, &kind) == 0 && kind.f_type == EXT4_SUPER_MAGIC;
  ::close(fd);
  return has;
}

TEST_F(Footprint, MovesToAndFromAFileLeaveNothingInThePageCache) {
  if (!has_direct_io(file(0).directory)) {
    GTEST_SKIP() << "the temporary directory is not on ext4";
  }
  for (const fam_tier_options& top : {hbm(8 * kMiB), ddr(8 * kMiB)}) {
    create({top, file(16 * kMiB)});
    const Bytes buffer = alloc(5 * kMiB + kPage, 1);
    ASSERT_OK(evict(buffer));
    EXPECT_EQ(pages_in_ram(buffer), 0);
    ASSERT_OK(prefetch(buffer));
    EXPECT_TRUE(holds(buffer, 1));
    ASSERT_OK(evict(buffer));  // onto its copy
    EXPECT_EQ(pages_in_ram(buffer), 0);

    fill(buffer, 2);  // where it lies, and so through the page cache
    ASSERT_OK(prefetch(buffer));
    EXPECT_TRUE(holds(buffer, 2));
    fill(buffer, 3);
    ASSERT_OK(evict(buffer));
    EXPECT_TRUE(holds(buffer, 3));
    destroy();
  }
}

// As Docker's default profile does.
TEST_F(Footprint, AFileTierNeedsNoIoUring) {
  const auto forbid_and_move = [this] {
    std::array<sock_filter, 4> filter = {{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog program{filter.size(), filter.data()};
    ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    create({ddr(8 * kMiB), file(8 * kMiB)});
    const Bytes buffer = alloc(5 * kMiB, 1);
    ASSERT_OK(evict(buffer));
    ASSERT_OK(prefetch(buffer));
    EXPECT_TRUE(holds(buffer, 1));
  };
  std::thread(forbid_and_move).join();  // the filter binds it, and the threads that it starts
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

TEST_F(Footprint, APoolWithAFileCopiesItsHbmThereForAChild) {
  create({hbm(kUnit), file(kMiB)});
  const Bytes buffer = alloc(kUnit, 1);
  EXPECT_EQ(in_child([&] { return is_paged_from_a_file(buffer) && holds(buffer, 1) ? 0 : 1; }), 0);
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
