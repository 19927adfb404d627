// SPDX-License-Identifier: MIT
// The headers of CUDA's runtime include crt/, which comes with nvcc and not with the wheels that
// PyTorch depends on. Where it is missing this takes its place. To a host compiler nearly all of
// its macros mean nothing, and a test checks that both ways give the same declarations.
#pragma once

#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __host__
#define __device__
#define __cudart_builtin__
#define __device_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
