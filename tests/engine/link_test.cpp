// SPDX-License-Identifier: MIT
// The link model's settings, the counters and traces. pace_test.cpp checks the model's times.
#include <cstdio>
#include <fstream>
#include <set>

#include <nlohmann/json.hpp>

#include "engine/fixture.hpp"

namespace fam::test {
namespace {

using namespace std::chrono_literals;
using Links = EngineTest;

TEST_F(Links, AreNotPacedByDefaultAndOutOfAGuestsReach) {
  fam_link_model model{.struct_size = sizeof(model)};
  fam_link_stats stats{.struct_size = sizeof(stats)};
  if (in_guest()) {
    EXPECT_EQ(fam_link_get_model(fabric_.get(), 0, &model), -EPERM);
    EXPECT_EQ(fam_link_set_model(fabric_.get(), 0, &model), -EPERM);
    EXPECT_EQ(fam_link_get_stats(fabric_.get(), 1, 0, &stats), -EPERM);
  } else {
    EXPECT_EQ(link_model(fabric_, 1).flags, 0U);
    EXPECT_EQ(link_model(fabric_, 1).bandwidth, 128'000'000'000U);
    EXPECT_GT(link_class(fabric_, FAM_CLASS_URGENT).priority, link_class(fabric_, 0).priority);
    EXPECT_LT(link_class(fabric_, FAM_CLASS_BACKGROUND).priority, link_class(fabric_, 0).priority);
  }
}

TEST_F(Links, RefuseSettingsOutOfRange) {
  SKIP_IN_GUEST();
  const auto set_model = [&](uint32_t node, fam_link_model model) {
    model.struct_size = sizeof(model);
    return fam_link_set_model(fabric_.get(), node, &model);
  };
  const auto set_class = [&](uint32_t id, fam_link_class settings) {
    settings.struct_size = sizeof(settings);
    return fam_link_set_class(fabric_.get(), id, &settings);
  };
  EXPECT_EQ(set_model(2, {}), -ENXIO);
  EXPECT_EQ(set_model(1, {.flags = 2}), -EINVAL);
  EXPECT_EQ(set_model(1, {.latency_ns = 1'000'000'001}), -EINVAL);
  EXPECT_EQ(set_model(1, {.bandwidth = 1}), -EINVAL);
  EXPECT_TRUE(last_error_has("bandwidth is 1; give 65536 to"));
  EXPECT_EQ(set_class(8, {.weight = 1}), -EINVAL);
  EXPECT_EQ(set_class(0, {.weight = 0}), -EINVAL);
  EXPECT_EQ(set_class(0, {.weight = 1, .priority = 4}), -EINVAL);
  EXPECT_EQ(link_model(fabric_, 1).bandwidth, 128'000'000'000U);
}

TEST_F(Links, NeverCompleteATransferEarly) {
  SKIP_IN_GUEST();
  pace({.bandwidth = 100 * kMiB, .latency_ns = 20'000'000});
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(status_of(transfer::copy(peer_.at(0), own_.at(0), kSize)), 0);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 29'990us);
  EXPECT_TRUE(same(peer_.bytes, own_.bytes));
}

TEST_F(Links, SayWhenTheHostCannotKeepUp) {
  SKIP_IN_GUEST();
  pace({.bandwidth = uint64_t{100} << 40});
  // To be in time, a host would have to fault in 16,384 new pages and fill them within 3 µs.
  constexpr uint64_t kLarge = 64 * kMiB;
  const uint32_t handle = queue_->add(fabric_.create_unnamed(kLarge, on_node(1)));
  const uint64_t before = link_stats(fabric_, 0, 0).late;
  EXPECT_EQ(run_all({transfer::fill({handle, 0}, kLarge, FAM_TYPE_U8, 1)})[0].flags,
            FAM_COMPLETION_LATE);
  EXPECT_EQ(link_stats(fabric_, 0, 0).late, before + 1);
}

TEST_F(Links, CountEachPortAndClass) {
  SKIP_IN_GUEST();
  constexpr uint8_t kClass = 6;
  const fam_link_stats own = link_stats(fabric_, 0, kClass);
  const fam_link_stats peer = link_stats(fabric_, 1, kClass);
  std::vector batch{transfer::copy(peer_.at(0), own_.at(0), kSize / 2),
                    transfer::copy(own_.at(kSize - 10), &peer_.bytes[kSize - 10], 10),
                    transfer::fill(own_.at(kSize - 20), 3, FAM_TYPE_U8, 0),
                    transfer::copy(peer_.at(1), own_.at(0), kSize)};
  for (fam_transfer& transfer : batch) {
    transfer.traffic_class = kClass;
  }
  run_all(batch);
  const fam_link_stats now = link_stats(fabric_, 0, kClass);
  EXPECT_EQ(now.operations - own.operations, 4U);
  EXPECT_EQ(now.errors - own.errors, 1U);
  EXPECT_EQ(now.bytes - own.bytes, kSize / 2 + 13);
  EXPECT_EQ(now.sent - own.sent, kSize / 2);
  EXPECT_EQ(now.received - own.received, 10U);
  EXPECT_GT(now.latency_ns, own.latency_ns);
  EXPECT_EQ(now.depth, 0U);
  EXPECT_EQ(link_stats(fabric_, 1, kClass).received - peer.received, kSize / 2);
  EXPECT_EQ(link_stats(fabric_, 1, kClass).operations, peer.operations);
}

class Traces : public EngineTest {
 public:
  ~Traces() override { std::remove(path_.c_str()); }

 protected:
  const std::string path_ = testing::TempDir() + "fam-trace-" + std::to_string(::getpid());
};

TEST_F(Traces, OfSeveralQueuesMakeOneJsonFile) {
  {
    Queue one(fabric_, {.trace = path_.c_str()});
    Queue other(fabric_, {.trace = path_.c_str()});
    one.run(with(transfer::copy({one.add(peer_.window), 0}, own_.bytes.data(), kSize), 0, 7),
            kPatience);
    other.run(with(transfer::fill({other.add(own_.window), 0}, 8, FAM_TYPE_U8, 0), 0, 8),
              kPatience);
  }
  const auto trace = nlohmann::json::parse(std::ifstream(path_));
  std::set<std::string> seen;
  std::map<std::string, double> began;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event["ph"] == "b") {
      began[event.at("id2").dump()] = event.at("ts");
      seen.insert(event.at("name").get<std::string>() + " " + event["args"].at("tag").dump() + " " +
                  event["args"].at("bytes").dump());
    } else if (event["ph"] == "e") {
      EXPECT_GE(event.at("ts"), began.at(event.at("id2").dump()));
      began.erase(event.at("id2").dump());
    }
  }
  EXPECT_EQ(seen, (std::set<std::string>{"copy 7 1048576", "fill 8 8"}));
  EXPECT_TRUE(began.empty());
}

TEST_F(Traces, NeverOverwriteAnotherFile) {
  std::ofstream(path_) << "precious";
  const fam_queue_options options{.struct_size = sizeof(options), .trace = path_.c_str()};
  fam_queue* queue = nullptr;
  EXPECT_EQ(fam_queue_create(fabric_.get(), &options, &queue), -EINVAL);
  EXPECT_TRUE(last_error_has("is not a whole fam trace; remove it, or name another file"));
  std::string text;
  std::getline(std::ifstream(path_), text, '\0');
  EXPECT_EQ(text, "precious");
}

}  // namespace
}  // namespace fam::test
