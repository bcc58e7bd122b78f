// Devices and their contexts. A device has only its primary context, so the two are one struct.
#pragma once

#include "calls.h"

#include <cuda.h>

enum { WARP_SIZE = 32, MAX_BLOCK = 1024, MAX_SHARED_BYTES = 48 << 10 };

typedef struct CUctx_st {
    int ordinal, architecture;
    CUresult failure; // As on a GPU, once work has failed every later call returns its error.
} Device;

extern Device devices[STAND_IN_DEVICES];

// Fails unless the driver is initialised and this thread has a context that has not failed.
CUresult current_device(Device **device);
