// Runs the tasks of a kernel: on the caller's thread if they are little work, and otherwise through
// the parallel-for.
#pragma once

#include "base/status.h"

typedef struct Tasks {
    void (*run)(int64_t first, int64_t last, char *scratch, const void *context);
    const void *context;
    int64_t count;
    double cycles; // of each, roughly
    // Each thread keeps its scratch memory between calls, aligned as a tensor is.
    size_t scratch_bytes;
} Tasks;

// Fails only if a thread could not get its scratch memory.
Status share_tasks(const Tasks *tasks);
