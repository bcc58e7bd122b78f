// Blocks run one after another. In each, one warp runs as far as it can before the next, and in a
// warp so does each lane, which is as far from lockstep as threads can get. A thread that exits
// hands its fiber to the next, so a kernel that never waits is a plain loop.
#include "blocks.h"

#include "fibers.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum State { NEW, READY, WAITING, EXITED } State;

typedef struct Thread {
    struct Thread *next; // in this grid's order
    State state;
    EmulatedWait wait;
    int line;
    unsigned source_lane;
    unsigned long long offered, received;
    Fiber fiber;
} Thread;

EmulatedPlace emulator_place;
Phases phases;

static const Grid *grid;
static Thread threads[MAX_BLOCK], *running;
static Fiber scheduler;
static CUresult outcome;
static unsigned seed;

__attribute__((constructor)) static void read_seed(void) {
    seed = (unsigned)strtoul(setting("STAND_IN_SEED", "0"), NULL, 10);
}

void stand_in_set_seed(unsigned value) {
    LOCK_UNTIL_RETURN();
    seed = value;
}

static unsigned index_of(const Thread *thread) {
    return (unsigned)(thread - threads);
}

static void become(Thread *thread) {
    running = thread;
    emulator_place.thread = index_of(thread);
}

void abandon_grid(CUresult result, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    complain("%s: block %u, thread %u: %s", grid->file, emulator_place.block, emulator_place.thread,
             message);
    outcome = result;
    fiber_switch(&running->fiber, &scheduler);
    abort();
}

unsigned long long emulator_wait(EmulatedWait wait, int line, unsigned mask,
                                 unsigned long long value, unsigned source_lane) {
    Thread *self = running;
    if (mask != UINT32_MAX)
        abandon_grid(CUDA_ERROR_LAUNCH_FAILED, "line %d: only a full mask is modelled", line);
    if (index_of(self) / WARP_SIZE * WARP_SIZE + source_lane >= grid->threads)
        abandon_grid(CUDA_ERROR_LAUNCH_FAILED, "line %d: there is no lane %u", line, source_lane);
    self->state = WAITING;
    self->wait = wait;
    self->line = line;
    self->offered = value;
    self->source_lane = source_lane;
    fiber_switch(&self->fiber, &scheduler);
    return self->received;
}

static void run_threads(void) {
    for (;;) {
        grid->code->run_thread(grid->parameters);
        running->state = EXITED;
        if (running->next && running->next->state == NEW)
            become(running->next);
        else
            fiber_switch(&running->fiber, &scheduler);
    }
}

static CUresult advance(Thread *thread) {
    if (thread->state == NEW)
        fiber_start(&thread->fiber, index_of(thread), run_threads);
    else if (thread->state != READY)
        return CUDA_SUCCESS;
    become(thread);
    fiber_switch(&scheduler, &thread->fiber);
    return outcome;
}

// One that waits for its block, or one that waits for its warp.
static const Thread *find_waiting(const Thread *group, unsigned count, bool for_block) {
    for (unsigned i = 0; i < count; i++)
        if (group[i].state == WAITING && (group[i].wait == WAIT_BLOCK) == for_block)
            return &group[i];
    return NULL;
}

// None of the group can run, so they must all be where `leader` is.
static CUresult release(Thread *group, unsigned count, const Thread *leader) {
    for (Thread *thread = group; thread < group + count; thread++) {
        REQUIRE(thread->state == WAITING, CUDA_ERROR_LAUNCH_FAILED,
                "%s:%d: block %u diverges: thread %u waits here, but thread %u has exited",
                grid->file, leader->line, emulator_place.block, index_of(leader), index_of(thread));
        REQUIRE(
            thread->wait == leader->wait && thread->line == leader->line, CUDA_ERROR_LAUNCH_FAILED,
            "%s:%d: block %u diverges: thread %u waits here, but thread %u at line %d", grid->file,
            leader->line, emulator_place.block, index_of(leader), index_of(thread), thread->line);
        thread->received = group[thread->source_lane].offered;
        thread->state = READY;
    }
    return CUDA_SUCCESS;
}

static unsigned lanes_in(unsigned warp) {
    unsigned left = grid->threads - warp * WARP_SIZE;
    return left < WARP_SIZE ? left : WARP_SIZE;
}

// Runs the warp that starts with `first` until it exits or waits for its block. `first` moves on
// to the next warp.
static CUresult run_warp(Thread **first) {
    unsigned warp = index_of(*first) / WARP_SIZE, count = lanes_in(warp);
    Thread *lanes = &threads[(size_t)warp * WARP_SIZE];
    for (;;) {
        Thread *thread = *first;
        for (unsigned i = 0; i < count; i++, thread = thread->next)
            TRY(advance(thread));
        const Thread *leader = find_waiting(lanes, count, false);
        if (!leader) {
            *first = thread;
            return CUDA_SUCCESS;
        }
        TRY(release(lanes, count, leader));
        // CUDA does not promise that a shuffle orders memory.
        phases.warps[warp] += leader->wait == WAIT_WARP;
    }
}

static CUresult run_block(Thread *first) {
    fill_with_garbage(grid->code->shared, (size_t)(grid->code->end - grid->code->shared));
    for (unsigned i = 0; i < grid->threads; i++)
        threads[i].state = NEW;
    for (;;) {
        phases.block++;
        for (Thread *thread = first; thread;)
            TRY(run_warp(&thread));
        const Thread *leader = find_waiting(threads, grid->threads, true);
        if (!leader)
            return CUDA_SUCCESS;
        TRY(release(threads, grid->threads, leader));
    }
}

static unsigned nth(unsigned i, unsigned count, bool backwards) {
    return backwards ? count - 1 - i : i;
}

static Thread *link_threads(bool lanes_backwards, bool warps_backwards) {
    Thread *first = NULL, **link = &first;
    unsigned warps = (grid->threads + WARP_SIZE - 1) / WARP_SIZE;
    for (unsigned i = 0; i < warps; i++) {
        unsigned warp = nth(i, warps, warps_backwards), count = lanes_in(warp);
        for (unsigned j = 0; j < count; j++) {
            *link = &threads[warp * WARP_SIZE + nth(j, count, lanes_backwards)];
            link = &(*link)->next;
        }
    }
    *link = NULL;
    return first;
}

CUresult run_grid(const Grid *launched) {
    grid = launched;
    outcome = CUDA_SUCCESS;
    checks_begin(grid);
    unsigned order = seed++;
    Thread *first = link_threads(order & 1, order & 2);
    emulator_place = (EmulatedPlace){.block_size = grid->threads, .grid_size = grid->blocks};
    for (unsigned i = 0; i < grid->blocks; i++) {
        emulator_place.block = nth(i, grid->blocks, order & 4);
        TRY(run_block(first));
    }
    return CUDA_SUCCESS;
}
