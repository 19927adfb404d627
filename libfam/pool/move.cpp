// SPDX-License-Identifier: MIT
#include "pool/move.hpp"

#include <utility>

namespace fam::pool {

Move::Move(Slab& slab, Tier& target, Spec spec)
    : slab_(slab),
      target_(target),
      kind_(spec.kind),
      intent_(spec.intent),
      size_(slab.size),
      from_(slab.tier().index()) {
  if (slab.copy_tier() != &target && kind() != Kind::kExpose) {
    fresh_ = target.place(size_, spec.zone);
    fresh_->slab = &slab;
  }
  uses_link_ = kind() != Kind::kDiscard && !(slab.copy_tier() == &target && slab.clean());
}

void Move::open(bool watched, bool may_keep_copy) noexcept {
  const bool was_clean = slab_.copy && watched;
  uses_link_ = kind() != Kind::kDiscard && (fresh_ || !was_clean);
  keeps_copy_ = kind() == Kind::kWriteBack ||
                (kind() == Kind::kRelocate && intent_ == Intent::kRead && may_keep_copy &&
                 (to() < from() || (was_clean && slab_.copy_tier()->index() > to())));
}

std::unique_ptr<Placement> Move::settle() noexcept {
  passed = true;
  if (!landed_ || kind() == Kind::kExpose) {
    fresh_.reset();
    return nullptr;
  }
  Traffic& source = slab_.tier().traffic();
  if (uses_link_) {
    source.out += size_;
    target_.traffic().in += size_;
  } else if (kind() == Kind::kRelocate) {
    source.saved += size_;
  }
  std::unique_ptr<Placement> reached = std::move(fresh_ ? fresh_ : slab_.copy);
  if (kind() == Kind::kWriteBack) {
    slab_.copy = std::move(reached);
    return nullptr;
  }
  std::unique_ptr<Placement> left = std::exchange(slab_.home, std::move(reached));
  slab_.resident = to() == 0;
  if (!keeps_copy_) {
    slab_.copy.reset();
  } else if (to() < from()) {
    slab_.copy = std::exchange(left, nullptr);
  }
  return left;
}

}  // namespace fam::pool
