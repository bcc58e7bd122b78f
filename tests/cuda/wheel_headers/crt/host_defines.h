// The headers in the wheels that PyTorch brings include this one, which only the toolkit has. These
// are the qualifiers that they need from it on a host.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): NVIDIA's names
#define __host__
#define __device__
#define __device_builtin__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
// NOLINTEND(bugprone-reserved-identifier)
