# SPDX-License-Identifier: MIT
add_library(fam-pool-device STATIC
  config.cpp device_tier.cpp directory.cpp events.cpp pinned_tier.cpp pool.cpp quarantine.cpp
  regions.cpp repointer.cpp scrambler.cpp streams.cpp tenants.cpp timeline.cpp)
target_link_libraries(fam-pool-device PUBLIC fam-pool)

add_subdirectory(cuda)
