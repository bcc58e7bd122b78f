// The checks that the compiler puts into a kernel. Every access must lie within the thread's stack,
// the kernel's constants, shared memory or one allocation. In shared memory, a barrier must lie
// between one thread's write and another's read, in either order.
#include "blocks.h"
#include "fibers.h"

enum { MAX_RECENT = 16 };

typedef struct Visit {
    uint64_t block_phase, warp_phase;
    unsigned thread;
} Visit;

// Two readers, since the latest may be the thread that goes on to write.
typedef struct Shadow {
    Visit writer, reader, other_reader;
} Shadow;

// The start of what the undefined behaviour sanitizer passes.
typedef struct Location {
    const char *file;
    unsigned line, column;
} Location;

static Turn turn;
static Range stacks, constants, shared, recent[MAX_RECENT];
static unsigned recent_count;
static Shadow shadows[MAX_SHARED_SECTION];

void checks_begin(const Grid *grid) {
    const EmulatedKernel *code = grid->code;
    turn = grid->turn;
    stacks = fiber_stacks();
    constants = (Range){(uint64_t)code->start, (uint64_t)(code->shared - code->start)};
    shared = (Range){(uint64_t)code->shared, (uint64_t)(code->end - code->shared)};
    recent_count = 0;
}

static void check_ordered(Visit earlier, Visit now, const char *did, const char *does) {
    if (earlier.block_phase != now.block_phase || earlier.thread == now.thread)
        return;
    if (earlier.thread / WARP_SIZE == now.thread / WARP_SIZE &&
        earlier.warp_phase != now.warp_phase)
        return;
    abandon_grid(CUDA_ERROR_LAUNCH_FAILED,
                 "a missing barrier: it %s shared memory that thread %u %s", does, earlier.thread,
                 did);
}

// Two writes are not compared, since threads may all store the same value.
static void check_shared(uint64_t offset, uint64_t bytes, bool writes) {
    unsigned thread = emulator_place.thread;
    Visit now = {phases.block, phases.warps[thread / WARP_SIZE], thread};
    for (Shadow *shadow = &shadows[offset]; shadow < &shadows[offset + bytes]; shadow++) {
        if (writes) {
            check_ordered(shadow->reader, now, "read", "writes");
            check_ordered(shadow->other_reader, now, "read", "writes");
            shadow->writer = now;
        } else {
            check_ordered(shadow->writer, now, "wrote", "reads");
            if (shadow->reader.thread != thread)
                shadow->other_reader = shadow->reader;
            shadow->reader = now;
        }
    }
}

static void check_global(uint64_t address, uint64_t bytes, bool writes) {
    unsigned remembered = recent_count < MAX_RECENT ? recent_count : MAX_RECENT;
    for (unsigned i = 0; i < remembered; i++)
        if (range_holds(recent[i], address, bytes))
            return;
    if (!writes && range_holds(constants, address, bytes))
        return;
    CUresult result = memory_open(turn, address, bytes, &recent[recent_count++ % MAX_RECENT]);
    if (result)
        abandon_grid(result, "a %s: %s", writes ? "write" : "read", stand_in_last_complaint());
}

static inline void check(const void *pointer, uint64_t bytes, bool writes) {
    uint64_t address = (uint64_t)pointer;
    if (range_holds(stacks, address, 1))
        return;
    if (range_holds(shared, address, bytes))
        check_shared(address - shared.start, bytes, writes);
    else if (address - (uint64_t)&emulator_place >= sizeof emulator_place)
        check_global(address, bytes, writes);
}

void emulator_check_atomic(void *address, unsigned long bytes) {
    if ((uint64_t)address % bytes)
        abandon_grid(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned atomic");
    if (!range_holds(shared, (uint64_t)address, bytes))
        check_global((uint64_t)address, bytes, true);
}

// Only the compiler calls these, so no header declares them.
#define HOOK(name, ...)                                                                            \
    void emulator_##name(__VA_ARGS__);                                                             \
    void emulator_##name(__VA_ARGS__)

#define ACCESS_HOOKS(suffix, bytes, ...)                                                           \
    HOOK(read##suffix, __VA_ARGS__) {                                                              \
        check(address, bytes, false);                                                              \
    }                                                                                              \
    HOOK(write##suffix, __VA_ARGS__) {                                                             \
        check(address, bytes, true);                                                               \
    }

ACCESS_HOOKS(1, 1, const void *address)
ACCESS_HOOKS(2, 2, const void *address)
ACCESS_HOOKS(4, 4, const void *address)
ACCESS_HOOKS(8, 8, const void *address)
ACCESS_HOOKS(16, 16, const void *address)
ACCESS_HOOKS(_range, bytes, const void *address, size_t bytes)

#define FAILURE_HOOK(name, result, message)                                                        \
    HOOK(name, const Location *location) {                                                         \
        abandon_grid(result, "line %u, column %u: " message, location->line, location->column);    \
    }

FAILURE_HOOK(misaligned, CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access")
FAILURE_HOOK(overflow, CUDA_ERROR_LAUNCH_FAILED, "a signed integer overflows")
FAILURE_HOOK(bad_division, CUDA_ERROR_LAUNCH_FAILED, "a division by zero, or one that overflows")
FAILURE_HOOK(bad_shift, CUDA_ERROR_LAUNCH_FAILED, "an undefined shift")
FAILURE_HOOK(bad_index, CUDA_ERROR_ILLEGAL_ADDRESS, "an index is out of bounds for its array")

HOOK(ignore, void) {
}
