# SPDX-License-Identifier: MIT
add_library(fam-cuda STATIC cuda.cpp driver.cpp)
target_link_libraries(fam-cuda PUBLIC fam-base ${CMAKE_DL_LIBS})
