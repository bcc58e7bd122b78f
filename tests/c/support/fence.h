// Buffers that touch an unmapped page. Sanitizers cannot see into generated code, but this can.
#pragma once

#include "base/element/dtype.h"

typedef struct Fenced {
    char *mapping;
    size_t mapped;
    void *elements;
} Fenced;

// Small whole numbers, so that sums are exact in any order. They touch the page after, or before.
Fenced fence(DType dtype, int64_t count, int seed, bool at_end);
void fence_free(Fenced fenced);
