// SPDX-License-Identifier: MIT
// Lets Ctrl-C end a wait for a link. Python runs a signal's handler only when it is asked, and an
// operator cannot raise what the handler raised, so that is kept for the thread's block to raise.
// Outside a block, the interpreter raises it as soon as it can.
#pragma once

namespace fam::offload {

// Runs the handlers that are due, and says whether one has raised, now or since the last take. The
// caller has no lock of a pool or of the table of buffers.
bool is_interrupted(bool is_in_block) noexcept;

// With the GIL: makes that exception Python's current one, if there is one.
bool take_interruption() noexcept;

}  // namespace fam::offload
