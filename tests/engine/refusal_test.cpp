// SPDX-License-Identifier: MIT
// Bad input has its errno, changes no byte, and leaves the other transfers alone.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "engine/fixture.hpp"

namespace fam::test {
namespace {

class Refusals : public EngineTest {
 protected:
  // Between two good transfers, both in the submitting call and off it.
  testing::AssertionResult refused(int code, fam_transfer bad) {
    const Bytes own = own_.copy();
    const Bytes peer = peer_.copy();
    for (const unsigned int flags : {0U, FAM_TRANSFER_FLAG_ASYNC}) {
      std::array<uint64_t, 2> filled{};
      const auto good = [&](size_t index) {
        return transfer::fill(&filled.at(index), 8, FAM_TYPE_U64, 9);
      };
      for (const fam_completion& done :
           run_all({good(0), with(bad, bad.flags | flags, 1), good(1)})) {
        if (done.status != (done.tag == 1 ? -code : 0)) {
          return testing::AssertionFailure() << "tag " << done.tag << " has status " << done.status;
        }
      }
      if (filled[0] != 9 || filled[1] != 9 || !same(own_.bytes, own) || !same(peer_.bytes, peer)) {
        return testing::AssertionFailure() << "the wrong bytes have changed";
      }
    }
    return testing::AssertionSuccess();
  }

  fam_transfer copy(uint64_t length = 64) {
    return transfer::copy(peer_.at(0), own_.at(0), length);
  }

  fam_transfer rows(fam_transfer_op op, uint32_t count, const void* indices = nullptr) {
    fam_transfer made = copy();
    made.op = op;
    made.count = count;
    made.dst_stride = made.src_stride = 64;
    if (indices != nullptr) {
      made.type = FAM_TYPE_I32;
      made.aux = End(indices).offset;
      made.table_rows = kSize / 64;
    }
    return made;
  }

  template <typename Field, typename Value>
  static fam_transfer but(fam_transfer transfer, Field fam_transfer::*field, Value value) {
    transfer.*field = static_cast<Field>(value);
    return transfer;
  }
};

TEST_F(Refusals, ARangePastTheEnd) {
  EXPECT_TRUE(refused(ERANGE, copy(kSize + 1)));
  EXPECT_TRUE(refused(ERANGE, but(copy(), &fam_transfer::dst, kSize - 63)));
  EXPECT_TRUE(refused(ERANGE, but(copy(0), &fam_transfer::src, kSize + 1)));
  EXPECT_TRUE(refused(ERANGE, rows(FAM_TRANSFER_STRIDED, kSize / 64 + 1)));
  EXPECT_TRUE(refused(ERANGE, transfer::then_signal(copy(), FAM_TRANSFER_COPY_SET, FAM_TYPE_U32,
                                                    own_.at(kSize), 1)));
}

TEST_F(Refusals, AWindowEndsAtItsExactSizeAndABufferToo) {
  const Area odd = make_area(1, 1001);
  std::array<std::byte, 100> buffer{};
  const uint32_t handle = queue_->add(std::span(buffer).first(50));
  EXPECT_TRUE(refused(ERANGE, transfer::copy(odd.at(1000), own_.at(0), 2)));
  EXPECT_TRUE(refused(ERANGE, transfer::copy({handle, 1}, own_.at(0), 50)));
  queue_->remove(handle);
}

TEST_F(Refusals, AnIndexPastTheTableEvenIfItIsTheLastOfMany) {
  std::vector<int32_t> indices(kSize / 64, 5);
  for (const int32_t bad : {int32_t{kSize / 64}, -1}) {
    indices.back() = bad;
    EXPECT_TRUE(refused(ERANGE, rows(FAM_TRANSFER_GATHER, indices.size(), indices.data())));
    EXPECT_TRUE(refused(ERANGE, rows(FAM_TRANSFER_SCATTER, indices.size(), indices.data())));
  }
}

TEST_F(Refusals, ALengthThatOverflows) {
  EXPECT_TRUE(refused(EOVERFLOW, but(copy(UINT64_MAX), &fam_transfer::dst, 1)));
  EXPECT_TRUE(refused(EOVERFLOW, but(copy(), &fam_transfer::src, UINT64_MAX - 8)));
  EXPECT_TRUE(refused(EOVERFLOW,
                      but(rows(FAM_TRANSFER_STRIDED, 3), &fam_transfer::src_stride, 1ULL << 63)));
}

TEST_F(Refusals, MoreIndicesOrBytesThanATransferHolds) {
  const int32_t index = 0;
  EXPECT_TRUE(refused(E2BIG, rows(FAM_TRANSFER_GATHER, (1 << 22) + 1, &index)));
  EXPECT_TRUE(refused(EOVERFLOW, copy((uint64_t{1} << 50) + 1)));
}

TEST_F(Refusals, AStaleHandleEvenOnceItsPlaceIsReused) {
  const uint32_t stale = queue_->add(peer_.window);
  queue_->remove(stale);
  EXPECT_TRUE(refused(EBADF, but(copy(), &fam_transfer::dst_handle, stale)));
  EXPECT_NE(queue_->add(peer_.window), stale);
  EXPECT_TRUE(refused(EBADF, but(copy(), &fam_transfer::dst_handle, stale)));
  EXPECT_TRUE(refused(EBADF, but(copy(), &fam_transfer::src_handle, UINT32_MAX)));
  EXPECT_EQ(fam_queue_remove_handle(queue_->get(), stale), -EBADF);
  EXPECT_EQ(fam_queue_remove_handle(queue_->get(), FAM_HANDLE_PROCESS), -EBADF);
}

TEST_F(Refusals, AWriteToAReadOnlyWindowThatIsMappedWritableToo) {
  Window writable = fabric_.create("shared", 4096);
  const std::span<uint8_t> bytes = writable.map<uint8_t>();
  const End word{queue_->add(fabric_.open("shared", FAM_OPEN_READ_ONLY)), 0};
  EXPECT_TRUE(refused(EACCES, transfer::copy(word, own_.at(0), 64)));
  EXPECT_TRUE(refused(EACCES, transfer::atomic(FAM_TRANSFER_ADD, FAM_TYPE_U32, word, 1)));
  EXPECT_TRUE(
      refused(EACCES, transfer::then_signal(copy(), FAM_TRANSFER_COPY_SET, FAM_TYPE_U32, word, 1)));
  EXPECT_TRUE(same(bytes, Bytes(4096)));
  EXPECT_EQ(status_of(transfer::copy(own_.at(0), word, 64)), 0);
}

TEST_F(Refusals, AnUnknownOperationFlagTypeOrClass) {
  EXPECT_TRUE(refused(EOPNOTSUPP, but(copy(), &fam_transfer::op, FAM_TRANSFER_POOL + 1)));
  EXPECT_TRUE(refused(EINVAL, with(copy(), 1U << 7)));
  EXPECT_TRUE(refused(EINVAL, with(copy(), FAM_TRANSFER_FLAG_WAKE)));
  EXPECT_TRUE(refused(EINVAL, but(copy(), &fam_transfer::traffic_class, FAM_CLASSES)));
  EXPECT_TRUE(refused(
      EINVAL, but(transfer::fill(peer_.at(0), 8, FAM_TYPE_U8, 1), &fam_transfer::type, 200)));
  EXPECT_TRUE(refused(EINVAL, transfer::atomic(FAM_TRANSFER_ADD, FAM_TYPE_F32, peer_.at(0), 1)));
}

TEST_F(Refusals, AFieldThatTheOperationDoesNotUse) {
  EXPECT_TRUE(refused(EINVAL, but(copy(), &fam_transfer::count, 1)));
  EXPECT_TRUE(refused(EINVAL, but(copy(), &fam_transfer::value, 1)));
  EXPECT_TRUE(refused(EINVAL, but(copy(), &fam_transfer::aux_handle, own_.handle)));
  EXPECT_TRUE(refused(EINVAL, but(copy(), &fam_transfer::op, FAM_TRANSFER_NOP)));
}

TEST_F(Refusals, AMisalignedAtomicOrAPartOfAnElement) {
  EXPECT_TRUE(refused(EINVAL, transfer::atomic(FAM_TRANSFER_SWAP, FAM_TYPE_U32, peer_.at(2), 1)));
  EXPECT_TRUE(refused(EINVAL, transfer::atomic(FAM_TRANSFER_ADD, FAM_TYPE_U64, peer_.at(4), 1)));
  EXPECT_TRUE(refused(
      EINVAL, transfer::then_signal(copy(), FAM_TRANSFER_COPY_ADD, FAM_TYPE_U64, peer_.at(68), 1)));
  EXPECT_TRUE(refused(
      EINVAL, transfer::reduce(FAM_TRANSFER_SUM, FAM_TYPE_F32, peer_.at(0), own_.at(0), 6)));
}

TEST_F(Refusals, OverlappingEndsUnderAnyName) {
  const uint32_t again = queue_->add(peer_.window);
  Bytes memory = noise(100, 1);
  EXPECT_TRUE(refused(EINVAL, transfer::copy(peer_.at(63), peer_.at(0), 64)));
  EXPECT_TRUE(refused(EINVAL, transfer::copy(peer_.at(0), {again, 63}, 64)));
  EXPECT_TRUE(refused(EINVAL, transfer::copy(&peer_.bytes[1], peer_.at(0), 64)));
  EXPECT_TRUE(refused(EINVAL, transfer::copy(&memory[1], memory.data(), 64)));
  EXPECT_TRUE(refused(EINVAL, but(rows(FAM_TRANSFER_STRIDED, 2), &fam_transfer::dst_stride, 63)));
  EXPECT_EQ(memory, noise(100, 1));
  EXPECT_EQ(status_of(transfer::copy(peer_.at(64), {again, 0}, 64)), 0);
}

TEST_F(Refusals, MemoryThatIsNotThere) {
  Pages gone(kSize);
  gone.withdraw();
  const Pages read_only(kSize);
  ::mprotect(read_only.data(), kSize, PROT_READ);
  EXPECT_TRUE(refused(EFAULT, transfer::copy(peer_.at(0), nullptr, 64)));
  EXPECT_TRUE(refused(EFAULT, transfer::copy(peer_.at(0), gone.data(), 64)));
  EXPECT_TRUE(refused(EFAULT, transfer::copy(peer_.at(0), gone.data(), kSize)));
  EXPECT_TRUE(refused(EFAULT, transfer::copy(read_only.data(), peer_.at(0), kSize)));
}

TEST_F(Refusals, MemoryPastTheEndOfItsFile) {
  const int file = ::memfd_create("empty", MFD_CLOEXEC);
  void* mapped = ::mmap(nullptr, 4096, PROT_READ, MAP_SHARED, file, 0);
  EXPECT_TRUE(refused(EFAULT, transfer::copy(peer_.at(0), mapped, 64)));
  ::munmap(mapped, 4096);
  ::close(file);
}

TEST_F(Refusals, TheProgramsOwnFaultsStillReachItsHandler) {
  Child child([&] {
    std::signal(SIGSEGV, [](int) { ::_exit(testing::Test::HasFailure() ? 1 : 0); });
    const Fabric fabric;
    Queue queue(fabric);
    Pages gone(4096);
    gone.withdraw();
    EXPECT_THROW(queue.run(transfer::fill(gone.data(), 8, FAM_TYPE_U8, 1), kPatience), Error);
    *static_cast<volatile uint8_t*>(gone.data()) = 1;
    ADD_FAILURE() << "the store went through";
  });
  EXPECT_TRUE(child.passes());
}

TEST_F(Refusals, AFullQueueTakesOnlyWholeChains) {
  Queue small(fabric_, {.depth = 4});
  uint64_t counter = 0;
  const fam_transfer add = transfer::atomic(FAM_TRANSFER_ADD, FAM_TYPE_U64, &counter, 1);
  const fam_transfer link = with(add, FAM_TRANSFER_FLAG_LINK);
  std::array<fam_completion, 4> room{};
  EXPECT_EQ(fam_queue_submit(small.get(), std::vector(5, link).data(), 5), -E2BIG);
  EXPECT_EQ(small.submit(std::array{add, link, add, link, add}), 3U);
  EXPECT_EQ(fam_queue_submit(small.get(), std::array{link, add}.data(), 2), -EAGAIN);
  EXPECT_TRUE(last_error_has("the queue is full; collect completions"));
  EXPECT_EQ(small.submit(std::array{add, add}), 1U);
  EXPECT_EQ(small.submit(std::array{add}), 0U);
  EXPECT_EQ(small.wait(room, 4, kPatience).size(), 4U);
  EXPECT_EQ(counter, 4U);
  EXPECT_EQ(small.run(add, kPatience).value, 4U);
}

TEST_F(Refusals, BadArguments) {
  const auto create = [&](fam_queue_options options) {
    options.struct_size = sizeof(options);
    fam_queue* queue = nullptr;
    const int result = fam_queue_create(fabric_.get(), &options, &queue);
    fam_queue_close(queue);
    return result;
  };
  EXPECT_EQ(create({.flags = 1}), -EINVAL);
  EXPECT_EQ(create({.depth = 32769}), -EINVAL);
  EXPECT_EQ(create({.threads = 65}), -EINVAL);
  std::array<fam_completion, 300> room{};
  uint32_t handle = 0;
  EXPECT_EQ(fam_queue_submit(nullptr, nullptr, 0), -EINVAL);
  EXPECT_EQ(fam_queue_submit(queue_->get(), nullptr, 1), -EINVAL);
  EXPECT_EQ(fam_queue_poll(queue_->get(), nullptr, 1), -EINVAL);
  EXPECT_EQ(fam_queue_wait(queue_->get(), room.data(), 2, 1, 0), -EINVAL);
  EXPECT_EQ(fam_queue_wait(queue_->get(), room.data(), 300, 300, 0), -EINVAL);
  EXPECT_EQ(fam_queue_add_buffer(queue_->get(), nullptr, 1, &handle), -EINVAL);
  EXPECT_EQ(fam_queue_add_buffer(queue_->get(), room.data(), UINT64_MAX, &handle), -EINVAL);
}

TEST_F(Refusals, MoreHandlesThanAQueueHolds) {
  Queue queue(fabric_);
  std::array<std::byte, 8> buffer{};
  uint32_t handle = 0;
  for (int count = 0; count < 4096; ++count) {
    handle = queue.add(buffer);
  }
  EXPECT_EQ(fam_queue_add_window(queue.get(), peer_.window.get(), &handle), -EMFILE);
  queue.remove(handle);
  EXPECT_EQ(fam_queue_add_window(queue.get(), peer_.window.get(), &handle), 0);
}

TEST(Explanations, NameTheGuestsOwnCauses) {
  EXPECT_NE(std::strstr(fam_transfer_explain(-ENOMEM), "cannot pin"), nullptr);
  EXPECT_NE(std::strstr(fam_transfer_explain(-EOPNOTSUPP), "bounce buffer"), nullptr);
}

}  // namespace
}  // namespace fam::test
