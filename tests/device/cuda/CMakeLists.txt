# SPDX-License-Identifier: MIT
# What needs CUDA's headers or a CUDA build of PyTorch. This is a tree of its own, which
# tools/make/cuda.sh drives, so that the other tests do not wait for those downloads.
cmake_minimum_required(VERSION 3.25)
project(fam-cuda-tests LANGUAGES CXX)

set(FAM_OUTPUT_DIR "${CMAKE_BINARY_DIR}" CACHE PATH "Where the programs go")
set(FAM_CUDA_HEADERS "" CACHE PATH "The directory that has cuda.h")
set(FAM_TORCH_SITES "" CACHE STRING "SERIES=DIRECTORY for each PyTorch, laid out as site-packages")
cmake_path(SET FAM_ROOT NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../../..")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${FAM_OUTPUT_DIR}")
add_compile_options(-Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers -g1)

find_package(GTest REQUIRED)

add_library(cuda-headers INTERFACE)
target_include_directories(cuda-headers SYSTEM INTERFACE "${FAM_CUDA_HEADERS}")
