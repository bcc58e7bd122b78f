// Rolling chains (target/steps/windows.h): which kernels are worth joining into one, and how tall
// its bands should be. Both go by one estimate, of the cycles that are spent apart from arithmetic.
#pragma once

#include "compile/schedule.h"
#include "target/steps/windows.h"

// ---- cutting.c ----

// One way to cut a chain into bands.
typedef struct Cutting {
    Rolling rolling; // without its locals or arguments
    int64_t height;  // along the last member's innermost cut axis
    int64_t bands;
    double cycles; // that it spends beyond those of its kernels, or INFINITY if it cannot be done
} Cutting;

// The cheapest way. `g` has the passed buffers, and the cache is one core's second level.
Cutting best_cutting(Arena *arena, const PrimGraph *g, const Chain *chain, int64_t cache_bytes);
// What it costs to store so many bytes whole, and to load them again.
double storing_cycles(int64_t bytes, int64_t cache_bytes);
// Roughly the cycles of a kernel's arithmetic.
double kernel_cycles(const Kernel *k);
// The last member's rows in one band.
Stretch band_rows(const Cutting *cutting, int64_t band);

// ---- growing.c ----

// Joins launches of one kernel into rolling chains, where that pays.
Chains grow_chains(Arena *arena, const Partition *partition, Chains launches);
