// SPDX-License-Identifier: MIT
// The failure promise for a pool whose lower tier is a peer's HBM.
#include <libfam/admin.h>

#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "../libfam/bus_error.hpp"
#include "loop.hpp"

namespace fam::test {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kHourMs = 3'600'000;

class Faults : public LoopTest {
 protected:
  void SetUp() override {
    LoopTest::SetUp();
    fam_fabric_info fabric{.struct_size = sizeof(fabric)};
    ASSERT_OK(fam_fabric_get_info(fabric_, &fabric));
    on_host_ = fabric.attachment != FAM_ATTACHMENT_DRIVER;
    if (!on_host_) {
      GTEST_SKIP() << "only the host can inject faults";
    }
    catch_bus_errors();
  }

  void TearDown() override {
    if (on_host_) {
      inject(FAM_INJECT_LINK_UP);
      inject(FAM_INJECT_POWER_ON);
    }
    LoopTest::TearDown();
  }

  void inject(fam_injection_type type, uint64_t deadline_ms = 0) {
    const fam_injection injection{
        .struct_size = sizeof(injection), .type = type, .node = 1, .deadline_ms = deadline_ms};
    EXPECT_OK(fam_inject(fabric_, &injection));
  }

  static bool load_fails(Bytes buffer) {
    const volatile uint8_t& byte = buffer[kPage + 1];
    return bus_error_in([&] { [[maybe_unused]] const uint8_t loaded = byte; }) == &byte;
  }

 private:
  bool on_host_ = false;
};

TEST_F(Faults, ALinkThatReturnsInTimeOnlyStallsTheJob) {
  set_up({peer(2 * kNeed)});
  settle();
  inject(FAM_INJECT_LINK_DOWN, kHourMs);
  auto job = std::async(std::launch::async, [this] { step(); });
  EXPECT_EQ(job.wait_for(200ms), std::future_status::timeout);
  inject(FAM_INJECT_LINK_UP);
  job.get();
  step();
  EXPECT_EQ(stats().touches, 0);
}

TEST_F(Faults, ALinkThatFlapsDuringMovesCostsNoByte) {
  set_up({peer(2 * kNeed)});
  settle();
  std::atomic<int> flaps = 0;
  const std::jthread flapper([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++flaps) {
      inject(FAM_INJECT_LINK_DOWN, kHourMs);
      inject(FAM_INJECT_LINK_UP);
      std::this_thread::sleep_for(2ms);
    }
  });
  while (flaps < 20 && !HasFailure()) {
    step();
  }
  EXPECT_EQ(stats().touches, 0);
}

TEST_F(Faults, ALinkThatStaysDownFailsAccessesUntilItReturns) {
  create({hbm(2 * kBlock), peer(kMiB)});
  const Bytes far = alloc(kBlock, 1);
  const Bytes clean = alloc(kBlock, 2);
  ASSERT_OK(evict(far));
  ASSERT_OK(evict(clean));
  ASSERT_OK(prefetch(clean));
  inject(FAM_INJECT_LINK_DOWN, 1);
  EXPECT_TRUE(load_fails(far));
  EXPECT_TRUE(holds(clean, 2));
  // Onto its copy, which takes no transfer.
  ASSERT_OK(evict(clean));
  EXPECT_TRUE(load_fails(clean));
  EXPECT_TRUE(refused(prefetch(far), ENOLINK, "did not give up its buffers"));

  inject(FAM_INJECT_LINK_UP);
  EXPECT_TRUE(holds(far, 1));
  EXPECT_TRUE(holds(clean, 2));
  const auto touch = [&] {
    const bool inherited = holds(far, 1);
    fill(far, 3);
    return inherited ? 0 : 1;
  };
  EXPECT_EQ(in_child(touch), 0);
  EXPECT_TRUE(holds(far, 1)) << "a child must not share the parent's buffer";
  ASSERT_OK(prefetch(far));
  EXPECT_TRUE(holds(far, 1));
}

TEST_F(Faults, APeerThatLosesPowerCostsOnlyItsOwnBuffers) {
  create({hbm(2 * kBlock), peer(kMiB), ddr(kMiB)});
  const Bytes lost = alloc(kBlock, 1);
  const Bytes kept = alloc(kBlock, 2);
  ASSERT_OK(fam_pool_set_label(pool_, lost.data(), "layer.weight"));
  ASSERT_OK(evict(lost));
  inject(FAM_INJECT_POWER_LOSS);
  EXPECT_TRUE(load_fails(lost));
  EXPECT_EQ(in_child([&] { return holds(kept, 2) ? 0 : 1; }), 0);
  EXPECT_TRUE(refused(begin("use", {reading(kept), reading(lost)}), EHOSTDOWN,
                      "did not give up its buffers 'layer.weight' (32 KiB) ("));
  ASSERT_OK(evict(kept));
  EXPECT_EQ(locate(kept).tier, 2);
  EXPECT_TRUE(refused(fam_pool_dissolve(pool_), EHOSTDOWN, "'layer.weight'"));
  EXPECT_TRUE(holds(kept, 2));
  EXPECT_OK(release(lost));
}

}  // namespace
}  // namespace fam::test
