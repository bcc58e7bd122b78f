// Runs a kernel's threads.
#pragma once

#include "emulator.h"
#include "streams.h"

// The linker's marks take in some padding.
enum { MAX_SHARED_SECTION = MAX_SHARED_BYTES + 256 };

typedef struct Grid {
    const EmulatedKernel *code;
    const char *file;
    const unsigned long long *parameters;
    unsigned blocks, threads;
    Turn turn;
} Grid;

CUresult run_grid(const Grid *grid);

// Each rises when its barrier is passed, and the first also when a block starts.
typedef struct Phases {
    uint64_t block, warps[MAX_BLOCK / WARP_SIZE];
} Phases;

extern Phases phases;

// Ends the kernel from within one of its threads, with a complaint that says which.
_Noreturn void abandon_grid(CUresult result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// In checks.c. Called before a grid's first thread.
void checks_begin(const Grid *grid);
