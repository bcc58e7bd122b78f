// The parallel-for: Tenon's own pool of threads, unless tenon_set_parallel_for replaced it.
#pragma once

#include "tenon.h"

// As `top -H` and debuggers show the pool's threads.
#define WORKER_NAME "tenon-worker"

// Covers [0, count) with calls to `tasks`. A caller that finds the pool busy runs them alone.
void parallel_for(int64_t count, tenon_tasks_fn tasks, void *work);

// The same on threads that end with the job, for loading. A server may load a model and then fork,
// and PyTorch's pool hangs in the child if the parent has started it.
void parallel_for_once(int64_t count, tenon_tasks_fn tasks, void *work);

// How many threads share a job, counting the one that calls parallel_for.
int pool_thread_count(void);
// What the pool uses until tenon_set_thread_count is called: TENON_NUM_THREADS, or else the usable
// CPUs. A malformed value is warned of once.
int default_thread_count(void);
