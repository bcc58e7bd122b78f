#include "kernel/machine.h"

#include "base/arena.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#define X86_64 "x86_64-unknown-linux-gnu"

// Within an architecture, each level includes those before it.
static const Machine MACHINES[] = {
    {"x86-64-v2", X86_64, "x86-64-v2", 16, 16, false, false},
    {"x86-64-v3", X86_64, "x86-64-v3", 32, 16, true, true},
    {"x86-64-v4", X86_64, "x86-64-v4", 64, 32, true, true},
    {"aarch64", "aarch64-unknown-linux-gnu", "generic", 16, 32, true, true},
};

const Machine *machine_named(const char *name) {
    for (int i = 0; name && i < COUNT_OF(MACHINES); i++)
        if (!strcmp(MACHINES[i].name, name))
            return &MACHINES[i];
    return NULL;
}

const Machine *machine_below(const Machine *machine) {
    return machine->cpu && machine > MACHINES && !strcmp(machine[-1].triple, machine->triple)
               ? machine - 1
               : NULL;
}

#if defined(__x86_64__)
static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

// LLVM may use any extension of a level, and a virtual machine may hide any one. For vectors, the
// compiler's test also asks whether the system saves their registers.
static const Machine *best_level(void) {
    static const Machine TOO_OLD = {"x86-64", X86_64, NULL, 16, 16, false, false};
    unsigned unused, basic = 0, extended = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    if (!has_all(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT) ||
        !has_all(extended, bit_LAHF_LM))
        return &TOO_OLD;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi") ||
        !__builtin_cpu_supports("bmi2") || !has_all(basic, bit_FMA | bit_F16C | bit_MOVBE) ||
        !has_all(extended, bit_LZCNT))
        return machine_named("x86-64-v2");
    bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return machine_named(wide ? "x86-64-v4" : "x86-64-v3");
}
#elif defined(__aarch64__)
static const Machine *best_level(void) {
    return machine_named("aarch64");
}
#else
#error "Tenon runs on x86-64 and aarch64"
#endif

const Machine *machine_native(void) {
    static const Machine *_Atomic known; // asking the CPU is slow in a virtual machine
    if (!known)
        known = best_level();
    const Machine *best = known;
    const Machine *asked = machine_named(getenv("TENON_CPU"));
    for (const Machine *level = best; level; level = machine_below(level))
        if (level == asked)
            return asked;
    return best;
}
