// SPDX-License-Identifier: MIT
// Each operation, with values that can be checked by eye.
#include <xmmintrin.h>

#include <array>
#include <atomic>
#include <cstring>
#include <set>
#include <thread>

#include "engine/fixture.hpp"

extern "C" int copy_from_c(fam_fabric* fabric, char* to, const char* from, uint64_t length);

namespace fam::test {
namespace {

using Operations = EngineTest;

TEST_F(Operations, WorkFromC) {
  std::string text = "......";
  EXPECT_EQ(copy_from_c(fabric_.get(), &text[1], "word", 4), 0);
  EXPECT_EQ(text, ".word.");
}

TEST_F(Operations, CopyBetweenTwoRemoteWindowsIsOneDescriptor) {
  const Area other = make_area(1, kSize);
  EXPECT_EQ(status_of(transfer::copy(other.at(0), peer_.at(0), kSize)), 0);
  EXPECT_TRUE(same(other.bytes, peer_.bytes));
}

TEST_F(Operations, AStreamedCopyHasTheSameBytes) {
  const Area other = make_area(1, kSize);
  const fam_transfer copy = transfer::copy(other.at(3), peer_.at(3), kSize - 3);
  EXPECT_EQ(status_of(with(copy, FAM_TRANSFER_FLAG_STREAM)), 0);
  EXPECT_TRUE(same(other.bytes.subspan(3), peer_.bytes.subspan(3)));
}

TEST_F(Operations, LargeCopiesAndFillsReachUnalignedUntouchedMemory) {
  constexpr uint64_t kLarge = 20 * kMiB + 5;
  const Area source = make_area(1, kLarge + 3);
  const Pages pages(kLarge + 8);
  ASSERT_EQ(status_of(transfer::copy(pages.data() + 7, source.at(3), kLarge)), 0);
  EXPECT_TRUE(same({pages.data() + 7, kLarge}, source.bytes.subspan(3)));
  EXPECT_EQ(pages.data()[6] | pages.data()[kLarge + 7], 0);

  ASSERT_EQ(status_of(transfer::fill(pages.data() + 7, kLarge - 1, FAM_TYPE_U32, 0x04030201)), 0);
  EXPECT_TRUE(same({pages.data() + 6, 5}, Bytes{0, 1, 2, 3, 4}));
  EXPECT_TRUE(same({pages.data() + 7, kLarge - 5}, {pages.data() + 11, kLarge - 5}));
  EXPECT_EQ(pages.data()[kLarge + 6], source.bytes.back());
}

TEST_F(Operations, AnAddressInAMappedWindowIsMemoryToo) {
  EXPECT_EQ(status_of(transfer::copy(&peer_.bytes[1], own_.at(0), 100)), 0);
  EXPECT_TRUE(same(peer_.bytes.subspan(1, 100), own_.bytes.first(100)));
}

TEST_F(Operations, RowsAreStridedGatheredAndScattered) {
  const std::string table = "aa-bb-cc-dd";
  const std::array<uint32_t, 3> indices{3, 0, 3};
  const auto rows = [&](fam_transfer_op op, uint64_t src_stride) {
    std::string target(12, '.');
    fam_transfer transfer = transfer::copy(target.data(), table.data(), 2);
    transfer.op = op;
    transfer.count = 3;
    transfer.dst_stride = 3;
    transfer.src_stride = src_stride;
    if (op != FAM_TRANSFER_STRIDED) {
      transfer.type = FAM_TYPE_U32;
      transfer.aux = End(indices.data()).offset;
      transfer.table_rows = 4;
    }
    EXPECT_EQ(status_of(transfer), 0);
    return target;
  };
  EXPECT_EQ(rows(FAM_TRANSFER_STRIDED, 3), "aa.bb.cc....");
  EXPECT_EQ(rows(FAM_TRANSFER_STRIDED, 0), "aa.aa.aa....");
  EXPECT_EQ(rows(FAM_TRANSFER_GATHER, 3), "dd.aa.dd....");
  EXPECT_EQ(rows(FAM_TRANSFER_SCATTER, 3), "bb.......cc.");
}

TEST_F(Operations, AtomicsReturnWhatTheyFound) {
  const auto found = [&](fam_transfer_op op, fam_type type, uint64_t value, uint64_t compare = 0) {
    return queue_->run(transfer::atomic(op, type, peer_.at(8), value, compare), kPatience).value;
  };
  peer_.word<uint64_t>(8) = 0x7'ffff'ffff;
  EXPECT_EQ(found(FAM_TRANSFER_ADD, FAM_TYPE_U32, 2), 0xffff'ffffU);
  EXPECT_EQ(found(FAM_TRANSFER_SWAP, FAM_TYPE_U64, 5), 0x7'0000'0001U);
  EXPECT_EQ(found(FAM_TRANSFER_CAS, FAM_TYPE_U64, 6, 4), 5U);
  EXPECT_EQ(found(FAM_TRANSFER_CAS, FAM_TYPE_U64, 9, 5), 5U);
  EXPECT_EQ(peer_.word<uint64_t>(8), 9U);
}

TEST_F(Operations, AtomicsOfSeveralQueuesAndOfTheProcessorLoseNothing) {
  constexpr size_t kEach = 200;
  std::array<std::vector<fam_completion>, 2> drawn;
  std::set<uint64_t> all;
  peer_.word<uint64_t>(0) = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(drawn.size());
    for (std::vector<fam_completion>& completions : drawn) {
      threads.emplace_back([&] {
        Queue queue(fabric_);
        const End word{queue.add(peer_.window), 0};
        while (completions.size() < kEach) {
          completions.push_back(
              queue.run(transfer::atomic(FAM_TRANSFER_ADD, FAM_TYPE_U64, word, 1), kPatience));
        }
      });
    }
    for (size_t count = 0; count < kEach; ++count) {
      all.insert(std::atomic_ref(peer_.word<uint64_t>(0))++);
      std::this_thread::yield();
    }
  }
  for (const auto& completions : drawn) {
    for (const fam_completion& completion : completions) {
      all.insert(completion.value);
    }
  }
  EXPECT_EQ(all.size(), 3 * kEach);
  EXPECT_EQ(peer_.word<uint64_t>(0), 3 * kEach);
}

TEST_F(Operations, ReductionsCombineElements) {
  const auto reduced = [&](fam_transfer_op op, fam_type type, auto a, decltype(a) b) {
    EXPECT_EQ(status_of(transfer::reduce(op, type, &a, &b, sizeof(a))), 0);
    return a;
  };
  EXPECT_EQ(reduced(FAM_TRANSFER_SUM, FAM_TYPE_F32, 1.5F, 2.25F), 3.75F);
  EXPECT_EQ(reduced(FAM_TRANSFER_MAX, FAM_TYPE_F64, -1.5, -2.0), -1.5);
  EXPECT_EQ(reduced(FAM_TRANSFER_MIN, FAM_TYPE_I32, 1, -2), -2);
  EXPECT_EQ(reduced(FAM_TRANSFER_MIN, FAM_TYPE_U32, 1, -2), 1);
  EXPECT_EQ(reduced(FAM_TRANSFER_SUM, FAM_TYPE_U8, uint8_t{200}, 100), 44);
  // 1 + 2 = 3.
  EXPECT_EQ(reduced(FAM_TRANSFER_SUM, FAM_TYPE_F16, uint16_t{0x3c00}, 0x4000), 0x4200);
  EXPECT_EQ(reduced(FAM_TRANSFER_SUM, FAM_TYPE_BF16, uint16_t{0x3f80}, 0x4000), 0x4040);
}

TEST_F(Operations, ReductionsIgnoreTheCallersFloatingPointMode) {
  // The bits of floats: 1 and 2^-30, whose sum rounds to 1, and two that are subnormal.
  std::array<uint32_t, 2> sums{0x3f80'0000, 1};
  std::array<uint32_t, 2> terms{0x3080'0000, 2};
  const unsigned int usual = _mm_getcsr();
  const unsigned int unusual = usual | _MM_ROUND_UP | _MM_FLUSH_ZERO_ON;
  _mm_setcsr(unusual);
  const int status = status_of(
      transfer::reduce(FAM_TRANSFER_SUM, FAM_TYPE_F32, sums.data(), terms.data(), sizeof(sums)));
  const unsigned int after = _mm_getcsr();
  _mm_setcsr(usual);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(sums, (std::array<uint32_t, 2>{0x3f80'0000, 3}));
  EXPECT_EQ(after & ~_MM_EXCEPT_MASK, unusual & ~_MM_EXCEPT_MASK);
}

TEST_F(Operations, ASignalWakesAWaiterWhoThenSeesAllTheData) {
  const Area flags = make_area(1, 8);
  uint32_t& word = flags.word<uint32_t>(4) = 0;
  for (uint32_t round = 0; round < 20; ++round) {
    std::memset(own_.bytes.data(), static_cast<int>(round), kSize);
    const fam_transfer put =
        transfer::then_signal(transfer::copy(peer_.at(0), own_.at(0), kSize), FAM_TRANSFER_COPY_ADD,
                              FAM_TYPE_U32, flags.at(4), 1);
    ASSERT_EQ(queue_->submit(std::array{with(put, FAM_TRANSFER_FLAG_WAKE)}), 1U);
    ASSERT_TRUE(wait(word, round, kPatience));
    ASSERT_EQ(std::atomic_ref(word).load(), round + 1);
    ASSERT_TRUE(same(peer_.bytes, own_.bytes));
    ASSERT_EQ(collect(1)[0].status, 0);
  }
}

TEST_F(Operations, EmptyOnesSucceedAndStillSignal) {
  const fam_transfer empty = transfer::copy(nullptr, nullptr, 0);
  EXPECT_EQ(status_of({}), 0);
  EXPECT_EQ(status_of(empty), 0);
  EXPECT_EQ(status_of(transfer::copy(peer_.at(kSize), own_.at(kSize), 0)), 0);
  EXPECT_EQ(
      status_of(transfer::then_signal(empty, FAM_TRANSFER_COPY_SET, FAM_TYPE_U64, peer_.at(0), 7)),
      0);
  EXPECT_EQ(peer_.word<uint64_t>(0), 7U);
  EXPECT_EQ(queue_->submit({}), 0U);
}

}  // namespace
}  // namespace fam::test
