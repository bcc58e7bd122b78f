// How a kernel's points are dealt out to the threads of a GPU.
//
// Each thread takes a *vector*: a few neighbouring points along one axis, which it reads and writes
// 16 bytes at a time. A *team* of threads shares one vector of the outer axes, and splits each
// stage's inner points between its members.
#pragma once

#include "kernel/stages.h"
#include "target/cuda/tuning.h"

typedef enum Mapping {
    // Vectors run along an outer axis, and so do neighbouring threads. With teams of one this is
    // pointwise work, or a scatter in order. Larger teams reduce down columns, through shared
    // memory.
    MAP_COLUMNS,
    // Vectors, and a team's neighbouring threads, run along each stage's inner axis. A team is part
    // of a warp, or a whole block. In an ordered kernel it is a warp, which scans.
    MAP_ROWS,
    // A block takes a square of two outer axes. Loads that are contiguous across the stores' axis
    // go through shared memory.
    MAP_TILES,
    // A scatter takes all its points at once, as if they were outer, and combines them atomically.
    MAP_ATOMIC
} Mapping;

// All that the code depends on, beside the kernel's identity. Its bytes are part of the code's key,
// so it has no padding.
typedef struct Scheme {
    int mapping;
    int width;         // of a vector
    AxisSet lane_axes; // that vectors run along: an outer one, or one of each stage's inner axes
    int across;        // for tiles, the other axis; or NONE
    int team;
    int block; // threads
    // The most vectors that a thread has in a stage, if those are few enough to keep in registers;
    // or 0.
    int trips;
    int has_short_indices; // every offset fits in 32 bits
} Scheme;

// The scheme for the present values of the kernel's slots. Whatever values a widened kernel passes,
// it gets one of only a few schemes.
Scheme choose_scheme(Arena *arena, const Kernel *k);

// The axes whose points have a team each.
AxisSet scheme_outer_axes(const Scheme *scheme, const Kernel *k);
// How many points one step along an axis covers: a vector, the side of a tile, or one.
int scheme_step(const Scheme *scheme, int axis);
int64_t scheme_blocks(const Scheme *scheme, const Kernel *k);

// Whether an instruction is a load or store of whole vectors.
bool is_vector_access(const Scheme *scheme, const Kernel *k, Ref ref);
// To how many bytes its address must be aligned for that.
int vector_alignment(const Scheme *scheme, DType dtype);
// Whether each of its vectors is aligned if the first is.
bool has_aligned_strides(const Scheme *scheme, const Kernel *k, Ref ref);
// Whether it is a load that a tile takes through shared memory.
bool is_staged_load(const Scheme *scheme, const Kernel *k, Ref ref);
