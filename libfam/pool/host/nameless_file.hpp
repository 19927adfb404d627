// SPDX-License-Identifier: MIT
// Files that end with their last descriptor and mapping. All of these throw base::Error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.hpp"

namespace fam::pool::host {

base::Fd make_nameless_file(const std::string& directory);
base::Fd make_memfd();

// Past 'ulimit -f', the kernel's answer is a signal that kills.
void require_file_size(std::string_view name, uint64_t size);

}  // namespace fam::pool::host
