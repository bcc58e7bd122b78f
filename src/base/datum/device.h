// Where a tensor's memory is. Devices are numbered as tenon.h has them, and named as PyTorch does.
#pragma once

#include "base/text.h"

// Zero is the CPU.
typedef tenon_device Device;

enum { MOST_GPUS = 64, MOST_DEVICES = 1 + MOST_GPUS };

static inline Device gpu_device(int index) {
    return TENON_CUDA(index);
}

static inline int gpu_index(Device device) {
    return device - gpu_device(0);
}

static inline bool device_exists(int64_t number) {
    return number == TENON_CPU || (number >= gpu_device(0) && number < gpu_device(MOST_GPUS));
}

// "cpu", "cuda:1"
enum { DEVICE_NAME_BYTES = 20 };
const char *device_name_in(char name[DEVICE_NAME_BYTES], Device device);
const char *device_name(Arena *arena, Device device);
// The reverse, or NONE. "cuda" alone is NONE, since which one it means may change between calls.
Device device_named(const char *name);
