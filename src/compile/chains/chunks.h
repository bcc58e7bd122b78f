// What attention and its gradient share: bands that take their keys chunk by chunk, so that what is
// passed between the kernels is one band by one chunk.
#pragma once

#include "compile/chains/bands.h"
#include "target/steps/keys.h"

typedef struct Chunking {
    Banding *b;
    Arena *arena;
    int64_t pitch; // from one row of a chunk's scores to the next
    bool is_ragged;
} Chunking;

// Gives the nest its axes. Each score takes this many bytes in all that is passed.
Chunking choose_chunks(Banding *b, int score_bytes);
// A copy of a member's kernel, whose passed buffers hold just one chunk. It is left in `kernel`
// too.
Kernel *chunk_kernel(const Chunking *c, int member, BandKernel *kernel);
// Adds a buffer to that copy, for a local that has a row for each step along an axis, and is dense
// along `columns`. Either may be NONE.
Access add_local_rows(BandKernel *kernel, Kernel *k, DType dtype, size_t at, int axis,
                      int64_t pitch, int columns);
// The elements from one row of a member's sums to the next.
int64_t pitch_of_sums(const Chunking *c, int member);
// The step that finds which keys are seen, from the member that has the chain's mask.
Mask add_mask_step(const Chunking *c, int member);
