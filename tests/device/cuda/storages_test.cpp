// SPDX-License-Identifier: MIT
// The watch for writes, which each release of PyTorch allows in its own way.
#include "storages.hpp"

#include <gmock/gmock.h>

#include <array>

namespace fam::offload {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Watch : public testing::Test {
 protected:
  void SetUp() override {
    freed.clear();
    storages_.remember(owner_);
  }
  void TearDown() override { storages_.forget(owner_); }

  static void note_free(void* address) { freed.push_back(address); }

  void watch() {
    ASSERT_TRUE(storages_.acquire(owner_, Storages::address_of(*storage_)));
    storages_.watch(owner_);
    storages_.release(owner_);
  }

  static inline std::vector<void*> freed;
  std::array<std::byte, 16> first_{};
  std::array<std::byte, 16> second_{};
  Storages storages_{note_free};
  c10::intrusive_ptr<c10::StorageImpl> storage_ = c10::make_intrusive<c10::StorageImpl>(
      c10::StorageImpl::use_byte_size_t(), 16,
      c10::DataPtr(&first_, &first_, note_free, c10::Device(c10::kCUDA, 0)), nullptr, false);
  void* owner_ = storage_.get();
};

TEST_F(Watch, EndsWithARequestForAMutablePointerAndWithNoOther) {
  EXPECT_FALSE(storages_.watched(owner_, &first_));
  for (int round = 0; round < 2; ++round) {
    watch();
    watch();
    EXPECT_EQ(storage_->data(), &first_);
    EXPECT_TRUE(storages_.locate(owner_).is_owned);
    EXPECT_TRUE(storages_.watched(owner_, &first_));
    EXPECT_EQ(storage_->mutable_data(), &first_);
    EXPECT_FALSE(storages_.watched(owner_, &first_));
  }
  EXPECT_THAT(freed, IsEmpty());
}

TEST_F(Watch, DoesNotHideAStoragesDeath) {
  watch();
  storage_.reset();
  EXPECT_THAT(freed, ElementsAre(&first_));
  EXPECT_FALSE(storages_.watched(owner_, &first_));
  EXPECT_FALSE(storages_.acquire(owner_, &first_));
}

TEST_F(Watch, EndsWithANewAddressOfWhichAloneTheFreeTells) {
  watch();
  storages_.repoint(owner_, &second_);
  EXPECT_FALSE(storages_.watched(owner_, &second_));
  EXPECT_FALSE(storages_.acquire(owner_, &first_));
  EXPECT_EQ(storage_->device(), c10::Device(c10::kCUDA, 0));
  watch();
  EXPECT_EQ(storage_->mutable_data(), &second_);
  storage_.reset();
  EXPECT_THAT(freed, ElementsAre(&second_));
}

// As resize_() does it.
TEST_F(Watch, SaysNothingOfAStorageThatHasOtherMemoryNow) {
  watch();
  storage_->set_data_ptr_noswap({&second_, &second_, note_free, storage_->device()});
  EXPECT_THAT(freed, ElementsAre(&first_));
  EXPECT_FALSE(storages_.watched(owner_, &first_));
  EXPECT_EQ(storage_->mutable_data(), &second_);
  storage_.reset();
}

TEST_F(Watch, KnowsThatAStorageOverARawPointerOwnsNothing) {
  c10::StorageImpl borrower(c10::StorageImpl::use_byte_size_t(), 16,
                            c10::DataPtr(&first_, storage_->device()), nullptr, false);
  EXPECT_FALSE(storages_.locate(&borrower).is_owned);
  EXPECT_EQ(storages_.locate(&borrower).address, &first_);
}

}  // namespace
}  // namespace fam::offload
