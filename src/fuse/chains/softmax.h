// A softmax between two products need not see a whole row at once. Each *chunk* of the keys gets a
// softmax of its own, and the chunks' results are then blended, by how much of the row's total each
// holds (target/steps/online.h). Keys that a mask rules out can be left out altogether.
//
// This finds a softmax in a kernel, whoever wrote it, and makes the kernels that chunks need.
#pragma once

#include "kernel/kernel.h"

enum { MOST_CHUNK_KEYS = 512 };

// The instructions of weights = exp(scores - peak) * (1 / total).
typedef struct Softmax {
    const Kernel *k;
    Ref products; // the load or the sum from which the scores are made
    Ref scores;
    Ref peak;
    Ref total;
    Ref weights;
    Ref store; // of the weights, which may be rounded first
    bool is_masked;
    bool is_safe; // a row that is all -inf gives zeros, and not NaN
} Softmax;

// NULL unless all that the kernel stores along its rows is the softmax of something that it makes
// from the buffer `products`.
const Softmax *find_softmax(Arena *arena, const Kernel *k, int products);

// NULL unless a product stores exp(scores - something), as a gradient does to make the weights
// again. It has no peak or total.
const Softmax *find_remade_softmax(Arena *arena, const Kernel *k);

// In what follows `k` is the softmax's kernel, widened or not, in which every instruction has kept
// its place. The accesses are to buffers that the caller has added to it.

// A chunk's softmax is two kernels, so that no row waits for its own peak. The first stores the
// peaks.
Kernel *softmax_peaks(Arena *arena, const Softmax *s, const Kernel *k, const Access *peaks);
// In place of the weights, the second stores powers that have not been divided by their total. It
// leaves that to each row's *scale*. A row that is all ruled out has a total of zero.
Kernel *softmax_powers(Arena *arena, const Softmax *s, const Kernel *k, const Access *peaks,
                       const Access *totals, const Access *scales);
// It loads the peaks and totals, and stores whatever else `k` stores. NULL if that is nothing.
Kernel *softmax_of_rows(Arena *arena, const Softmax *s, const Kernel *k, const Access *peaks,
                        const Access *totals);
// For each key, it stores whether any row along `row_axis`, which may be NONE, may see it. The keys
// are an outer axis.
Kernel *softmax_seen_keys(Arena *arena, const Softmax *s, const Kernel *k, int row_axis,
                          const Access *seen);
