# SPDX-License-Identifier: MIT
add_library(fam-pool STATIC
  arena.cpp buffers.cpp core.cpp evictor.cpp fault.cpp free_space.cpp migrator.cpp move.cpp
  operators.cpp prefetcher.cpp residency.cpp spares.cpp steps.cpp tier.cpp)
target_link_libraries(fam-pool PUBLIC fam-step)

add_subdirectory(device)
add_subdirectory(host)
