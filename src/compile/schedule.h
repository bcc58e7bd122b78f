// Scheduling asks each kernel's target how to run it, and makes a nest of each chain. The result is
// Code, and a list of the routines that it needs. Like compiling a draft, this reads no cache.
#pragma once

#include "compile/draft.h"
#include "kernel/widen.h"
#include "target/target.h"

// A kernel with the ways to run it. Launches of equal kernels share one.
typedef struct Scheduled {
    const Kernel *kernel;
    Device device;
    const Machine *machine;
    uint32_t identity; // the same in all the shapes that share its routines
    Forms forms;
    const char *refusal; // why its target has no form for it, or NULL
    // What launches and nests point to. The linker makes it one of the forms, or the interpreter.
    Code *code;
} Scheduled;

typedef struct Scheduler {
    Arena *arena;
    Arena *kept;         // for Code
    const Machine *cpu;  // the level to make code for
    int64_t cache_bytes; // of one of its cores (kernel/machine.h)
    bool interpret;      // no target is asked

    // These start as zero.
    Table places;
    ARRAY(Scheduled *) kernels;
} Scheduler;

// `name` is for profilers.
Scheduled *schedule_on(Scheduler *scheduler, Device device, const Kernel *kernel, const char *name);

typedef struct ScheduledLaunch {
    const Code *code;           // its arguments are those of each member, one after another
    ARRAY(Scheduled *) kernels; // in a chain, each is a slice for one band
    int64_t band_rows;
} ScheduledLaunch;

// print.c: its nests and loops as text, for TENON_DUMP.
void launch_print_schedule(const ScheduledLaunch *launch, int number, Text *text);

// One of the draft's launches. `widened` has one for each of its kernels.
ScheduledLaunch schedule_launch(Scheduler *scheduler, const Draft *draft, const Widened *widened,
                                int number);
