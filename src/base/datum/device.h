// Where a tensor's memory is.
#ifndef TENON_BASE_DEVICE_H
#define TENON_BASE_DEVICE_H

#include "base/text.h"

// Zero is the CPU.
typedef tenon_device Device;

enum { MAX_CUDA_DEVICES = 64 };

static inline int cuda_index(Device device) {
    return device - TENON_CUDA(0);
}

static inline bool device_exists(int64_t number) {
    return number == TENON_CPU ||
           (number >= TENON_CUDA(0) && number < TENON_CUDA(MAX_CUDA_DEVICES));
}

// A GPU gives a row to one block of threads at most, and a column to a few threads. If `count` of
// them, each of this length, would leave most of it idle, this is the length of the pieces that
// should run in parallel. Otherwise it is 0.
int64_t gpu_piece_length(int64_t count, int64_t length, bool is_along_rows);

// "cpu", "cuda:1"
const char *device_name(Arena *arena, Device device);
// The reverse, or NONE. "cuda" alone is NONE, since which one it means may change between calls.
Device device_named(const char *name);

#endif
