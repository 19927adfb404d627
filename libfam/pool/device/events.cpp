// SPDX-License-Identifier: MIT
#include "pool/device/events.hpp"

namespace fam::pool::device {
namespace {

class Lease {
 public:
  explicit Lease(std::vector<Event>& idle) : event(idle.back()), idle_(idle) { idle.pop_back(); }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { idle_.push_back(event); }

  const Event event;

 private:
  std::vector<Event>& idle_;
};

}  // namespace

void Events::trim() noexcept {
  for (size_t kind = 0; kind < idle_.size(); ++kind) {
    for (const Event event : idle_[kind]) {
      device_.destroy_event(event);
    }
    created_[kind] -= idle_[kind].size();
    idle_[kind].clear();
  }
}

Mark Events::mark(Stream stream, bool timed) {
  std::vector<Event>& idle = idle_.at(timed ? 1 : 0);
  if (size_t& created = created_.at(timed ? 1 : 0); idle.empty()) {
    if (idle.capacity() == created) {
      idle.reserve(2 * created + 1);
    }
    idle.push_back(device_.create_event(timed));
    ++created;
  }
  const auto lease = std::make_shared<Lease>(idle);
  device_.record(lease->event, stream);
  return {lease, &lease->event};
}

}  // namespace fam::pool::device
