// What code generation needs to know about a CPU. Code is generated for a level, such as
// x86-64-v3, rather than for one model, so that it can be kept and moved.
#pragma once

#include "os/cpus.h"

#include <stdint.h>

typedef struct Machine {
    const char *name;
    const char *triple;
    const char *cpu; // LLVM's name for it; NULL for a CPU that is below every level
    int vector_bytes;
    int vector_registers;
    bool has_fma;
    bool converts_float16;
    bool rounds_to_bfloat16;
    unsigned extensions;  // as in os/cpus.h
    const char *features; // LLVM's names for those, or NULL
    // For tests. An instruction that Tenon would ask for by name, such as a dot instruction, is
    // written as plain operations instead. Code that needs it can then run on any CPU.
    bool spells_out;
    bool has_inline_library; // a maths function that is called costs no more than one written out
} Machine;

#define CPU_TOO_OLD                                                                                \
    "generated code needs x86-64-v2 (SSE4.2 and POPCNT), which this CPU lacks. Use a newer one, "  \
    "or give a virtual machine the real CPU's type"

// The level with this name, or NULL.
const Machine *machine_named(const char *name);

// The names of all, for a message.
extern const char MACHINE_NAMES[];

bool machine_is_x86(const Machine *machine);

// The next level that its CPUs also run, or NULL.
const Machine *machine_below(const Machine *machine);

// The same level without its extensions.
const Machine *machine_base(const Machine *machine);

// The best level that this CPU runs, or another that it runs and that TENON_CPU names.
const Machine *machine_native(void);

// Blocks and bands are sized for one core's second-level cache. Their sizes end up in routines, so
// a bundle, which must serve any CPU of a level, goes by a small one.
enum { BUNDLED_CACHE_BYTES = 512 << 10 };
// The size of that cache on this CPU.
int64_t machine_cache_bytes(void);
