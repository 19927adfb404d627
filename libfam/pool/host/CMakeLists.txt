# SPDX-License-Identifier: MIT
add_library(fam-pool-host OBJECT
  address_range.cpp api.cpp config.cpp copy_queue.cpp disk_queue.cpp dissolve.cpp
  file_memory.cpp file_view.cpp fork.cpp mapped_tier.cpp mover.cpp nameless_file.cpp numa_node.cpp
  pool.cpp remap.cpp remapper.cpp slab_mapping.cpp snapshot.cpp store_faults.cpp store_gate.cpp
  strict_mode.cpp tier_health.cpp wall_clock.cpp window_memory.cpp)
target_link_libraries(fam-pool-host PUBLIC fam-pool numa PkgConfig::URING)
