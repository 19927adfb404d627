// SPDX-License-Identifier: MIT
// See host_defines.h. The toolkit's file of this name only concerns nvcc.
#pragma once
