# SPDX-License-Identifier: MIT
add_executable(plan-test
  layout_referee.cpp layout_test.cpp optimum.cpp planner_test.cpp property_test.cpp
  recording_test.cpp referee.cpp simulate_test.cpp steps.cpp)
target_include_directories(plan-test PRIVATE ..)
target_link_libraries(plan-test PRIVATE fam-training-steps GTest::gtest_main)
