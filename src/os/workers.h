// Threads that share out the tasks of a job with the thread that calls.
#pragma once

#include <stdint.h>

// As `top -H` and debuggers show the pool's threads.
#define WORKER_NAME "tenon-worker"

enum { MAX_THREADS = 256 };

// Runs the tasks from `first` up to, but not including, `last`.
typedef void (*RunTasks)(int64_t first, int64_t last, void *work);

// Both cover [0, count) with calls to `tasks`, on at most this many threads, the caller's among
// them. The first uses the process's pool, and a caller that finds it busy runs its tasks alone.
// The second uses threads that end with the job.
void run_on_pool(int threads, int64_t count, RunTasks tasks, void *work);
void run_on_new_threads(int threads, int64_t count, RunTasks tasks, void *work);
