// swapcontext makes a system call at every switch, so x86-64 has a switch of its own.
#include "fibers.h"

#include <stdlib.h>
#include <sys/mman.h>

// A GPU allows a thread 512 KiB. The guard is a whole page on every system.
enum { STACK_BYTES = 512 << 10, GUARD_BYTES = 64 << 10, STRIDE = GUARD_BYTES + STACK_BYTES };

Range fiber_stacks(void) {
    static Range stacks;
    if (stacks.bytes)
        return stacks;
    size_t bytes = (size_t)MAX_BLOCK * STRIDE;
    char *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (size_t at = GUARD_BYTES; at < bytes; at += STRIDE)
        if (start == MAP_FAILED || mprotect(start + at, STACK_BYTES, PROT_READ | PROT_WRITE) != 0)
            abort();
    stacks = (Range){(uint64_t)start, bytes};
    return stacks;
}

static char *stack_bottom(unsigned stack) {
    return (char *)fiber_stacks().start + (size_t)stack * STRIDE + GUARD_BYTES;
}

#ifdef __x86_64__

// Saves the registers that a call must preserve on one stack, and takes them from the other.
__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        "fiber_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi)\n"
        "mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

void fiber_start(Fiber *fiber, unsigned stack, void (*entry)(void)) {
    // Staggered, or the tops of all stacks would compete for the same sets of the cache.
    uint64_t *top = (uint64_t *)(stack_bottom(stack) + STACK_BYTES - (size_t)(stack % 64) * 320);
    top[-1] = 0; // where `entry` would return to
    top[-2] = (uint64_t)entry;
    *fiber = top - 8;
}

#else

void fiber_start(Fiber *fiber, unsigned stack, void (*entry)(void)) {
    getcontext(fiber);
    fiber->uc_stack = (stack_t){.ss_sp = stack_bottom(stack), .ss_size = STACK_BYTES};
    makecontext(fiber, entry, 0);
}

void fiber_switch(Fiber *from, Fiber *to) {
    swapcontext(from, to);
}

#endif
