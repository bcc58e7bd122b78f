// The parallel-for: Tenon's own pool of threads, unless tenon_set_parallel_for replaced it.
#pragma once

#include "base/status.h"

// Covers [0, count) with calls to `tasks`. A caller that finds the pool busy runs them alone.
void parallel_for(int64_t count, tenon_tasks_fn tasks, void *work);

// Has this thread's jobs run on that many threads of Tenon's own pool, or for 0 as the process's
// settings say. Returns the choice that it replaces.
int parallel_choose(int threads);

// A parallel-for on threads that end with the job, for loading. A server may load a model and then
// fork, and PyTorch's pool hangs in the child if the parent has started it.
void parallel_for_once(int64_t count, tenon_tasks_fn tasks, void *work);

// Waking threads takes a few microseconds, which this much work repays.
enum { PARALLEL_CYCLES = 40000 };

typedef struct Tasks {
    void (*run)(int64_t first, int64_t last, char *scratch, const void *context);
    const void *context;
    int64_t count;
    double cycles; // of each, roughly
    // Each thread keeps its scratch memory between calls, aligned as a tensor is.
    size_t scratch_bytes;
} Tasks;

// Runs the tasks of a kernel: on the caller's thread if they are little work, and otherwise through
// the parallel-for. Fails only if a thread could not get its scratch memory.
Status share_tasks(const Tasks *tasks);

// How many threads share a job, counting the one that calls parallel_for.
int pool_thread_count(void);
// What the pool uses until tenon_set_thread_count is called: TENON_NUM_THREADS, or else the usable
// CPUs. A malformed value is warned of once.
int default_thread_count(void);
