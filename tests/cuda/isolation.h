// Tenon opens CUDA's libraries, compiles a kernel and gives a warning once in a process. So each
// test has a process of its own, in which those libraries are the stand-in and nothing has run.
#pragma once

#include "support.h"

#include "stand_in.h"

typedef struct GpuTest {
    void (*run)(void);
} GpuTest;

// An item for cmocka's list. The test passes only if it leaves the stand-in clean.
#define gpu_test(function)                                                                         \
    {                                                                                              \
        .name = #function, .test_func = run_gpu_test, .initial_state = &(GpuTest) {                \
            function                                                                               \
        }                                                                                          \
    }

void run_gpu_test(void **state);

// Whether `run` returns, and leaves the stand-in clean. Call it before this process has used CUDA.
bool passes_in_child(void (*run)(const void *context), const void *context);

// For a test in which a free was made to fail.
void expect_lost_allocations(int count);

// The warnings in this process. A test that leaves one uncounted fails.
int take_warning_count(void);
// The latest warning or dump.
const char *last_message(void);
