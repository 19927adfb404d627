# SPDX-License-Identifier: MIT
add_executable(pool-test
  fixture.cpp from_c.c model_test.cpp process_test.cpp property_test.cpp refusal_test.cpp
  loop.cpp operator_test.cpp step_test.cpp training_test.cpp numa_test.cpp thread_test.cpp
  footprint_test.cpp tiering_test.cpp wrapper_test.cpp fault_test.cpp ../libfam/bus_error.cpp
  varying_test.cpp)
target_link_libraries(pool-test PRIVATE
  fam fam-demo-model fam-plan fam-training GTest::gtest_main Threads::Threads numa)

add_library(corrupt-pool MODULE corrupt_pool.c)
target_include_directories(corrupt-pool PRIVATE "${FAM_ROOT}/libfam/include")
set_target_properties(corrupt-pool PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${FAM_OUTPUT_DIR}/tests")
