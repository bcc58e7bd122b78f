// The table of CPU levels, and the choice among them.
#include "kernel/machine.h"

#include "base/arena.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define V3 "x86_64-unknown-linux-gnu", "x86-64-v3", 32, 16, true, true
#define V4 "x86_64-unknown-linux-gnu", "x86-64-v4", 64, 32, true, true
#define ARM "aarch64-unknown-linux-gnu", "generic", 16, 32, true, true

// Within an architecture, a CPU that runs two levels is better served by the later.
// clang-format off
static const Machine MACHINES[] = {
    {"x86-64-v2", "x86_64-unknown-linux-gnu", "x86-64-v2", 16, 16, .has_fma = false},
    {"x86-64-v3", V3, .extensions = 0},
    {"x86-64-v3-vnni", V3, .extensions = HAS_AVX_VNNI, "+avxvnni"},
    {"x86-64-v4", V4, .extensions = 0},
    {"x86-64-v4-vnni", V4, .extensions = HAS_AVX512_VNNI, "+avx512vnni"},
    {"x86-64-v4-bf16", V4, .extensions = HAS_AVX512_VNNI | HAS_AVX512_BF16, "+avx512vnni,+avx512bf16"},
    {"x86-64-v4-amx", V4, .extensions = HAS_AVX512_VNNI | HAS_AVX512_BF16 | HAS_AMX,
     "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16"},
    {"aarch64", ARM, .extensions = 0},
    {"aarch64-dotprod", ARM, .extensions = HAS_DOT_PRODUCT, "+dotprod"},
    {"aarch64-i8mm", ARM, .extensions = HAS_DOT_PRODUCT | HAS_I8MM | HAS_ARM_BF16, "+dotprod,+i8mm,+bf16"},
};
// clang-format on

const char MACHINE_NAMES[] =
    "x86-64-v2, x86-64-v3, x86-64-v3-vnni, x86-64-v4, x86-64-v4-vnni, "
    "x86-64-v4-bf16, x86-64-v4-amx, aarch64, aarch64-dotprod and aarch64-i8mm";

const Machine *machine_named(const char *name) {
    if (!name)
        return NULL;
    for (int i = 0; i < COUNT_OF(MACHINES); i++)
        if (!strcmp(MACHINES[i].name, name))
            return &MACHINES[i];
    return NULL;
}

// Whether a CPU that has the level `base`, and these extensions, runs code for `machine`.
static bool runs(const Machine *base, unsigned extensions, const Machine *machine) {
    return base->cpu && !strcmp(base->triple, machine->triple) &&
           machine->vector_bytes <= base->vector_bytes && !(machine->extensions & ~extensions);
}

static const Machine *best_before(const Machine *end, const Machine *base, unsigned extensions) {
    while (end > MACHINES)
        if (runs(base, extensions, --end))
            return end;
    return NULL;
}

const Machine *machine_below(const Machine *machine) {
    return machine->cpu ? best_before(machine, machine, machine->extensions) : NULL;
}

const Machine *machine_base(const Machine *machine) {
    bool is_own = !machine->extensions || machine->spells_out;
    return is_own ? machine : best_before(MACHINES + COUNT_OF(MACHINES), machine, 0);
}

const Machine *machine_native(void) {
    static const Machine TOO_OLD = {"x86-64", "x86_64-unknown-linux-gnu", NULL, 16,
                                    .vector_registers = 16};
    // Asking the CPU is slow in a virtual machine.
    static const Machine *_Atomic known;
    static atomic_uint extensions;
    if (!known) {
        const Machine *base = machine_named(cpu_level());
        extensions = cpu_extensions();
        known = base ? best_before(MACHINES + COUNT_OF(MACHINES), base, extensions) : &TOO_OLD;
    }
    const Machine *asked = machine_named(getenv("TENON_CPU"));
    return asked && runs(known, extensions, asked) ? asked : known;
}

bool machine_is_x86(const Machine *machine) {
    return !strncmp(machine->triple, "x86_64", strlen("x86_64"));
}

// A second-level cache that is larger than LARGEST is shared between cores.
int64_t machine_cache_bytes(void) {
    enum { LARGEST = 2 << 20 };
    static _Atomic int64_t known;
    if (!known) {
        long bytes = cpu_cache_bytes();
        bytes = bytes > 0 ? bytes : BUNDLED_CACHE_BYTES;
        known = bytes < LARGEST ? bytes : LARGEST;
    }
    return known;
}
