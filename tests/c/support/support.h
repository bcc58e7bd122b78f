// Helpers for tests that run Graph text through tenon.h.
#pragma once

// Before cmocka, which makes `fail` a macro.
#include "base/status.h"

// cmocka needs these first.
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

// Fails the test with Tenon's own message.
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != TENON_OK)                                                                    \
            fail_msg("%s", tenon_last_error());                                                    \
    } while (0)

#define SIZES(...)                                                                                 \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) {                       \
        __VA_ARGS__                                                                                \
    }

typedef struct Run {
    tenon_model *model;
    tenon_instance *instance;
} Run;

// A model with one option set.
Run run_open_with(const char *graph, tenon_option option, int64_t value);
// A strict model.
Run run_open(const char *graph);
void run_close(Run run);

// Sets an input to a new float32 tensor of 0, 1, 2, ..., and returns its elements.
float *bind_counting(Run run, size_t input, int rank, const int64_t *sizes);
// Runs, and returns the number of kernels launched.
int64_t run_counting(Run run);
const float *result_floats(Run run, size_t output);
// Runs, and expects this failure, with `text` somewhere in its message.
void assert_run_fails(Run run, tenon_status status, const char *text);
void assert_contains(const char *text, const char *part);

// For tenon_set_parallel_for: runs each task on the caller, last first, and adds 1 to an int.
void run_backwards(void *calls, int64_t count, tenon_tasks_fn tasks, void *work);
