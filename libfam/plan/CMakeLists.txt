# SPDX-License-Identifier: MIT
find_package(nlohmann_json REQUIRED)

add_library(fam-plan STATIC
  bound.cpp commits.cpp copies.cpp demand.cpp files.cpp gaps.cpp handovers.cpp json_reader.cpp
  launches.cpp layout.cpp model.cpp occupancy.cpp packing.cpp planner.cpp recording.cpp
  schedule.cpp select.cpp simulate.cpp step.cpp timing.cpp visits.cpp)
target_link_libraries(fam-plan PUBLIC fam-base PRIVATE nlohmann_json::nlohmann_json)
