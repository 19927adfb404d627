# SPDX-License-Identifier: MIT
add_library(fam-step STATIC
  compiled_plan.cpp cursor.cpp fit.cpp journal.cpp plan_cache.cpp recorder.cpp replay.cpp
  stepper.cpp stopwatch.cpp trace.cpp)
target_include_directories(fam-step PUBLIC ../include)
target_link_libraries(fam-step PUBLIC fam-base fam-plan)
