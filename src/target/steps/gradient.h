// The gradient of attention, for one head. Its weights are made again from the queries and the
// keys, for one band and one chunk at a time, and so never all exist:
//
//     for each band of queries:
//         for each chunk of the keys that it sees:
//             the weights, and their gradient
//             add to the sums for the band's queries, and to those for the chunk's keys and values
//         the epilogue of the queries' sums
//     the epilogues of the others
//
// Every band adds to the same sums, so a task is a whole matrix.
#pragma once

#include "target/steps/keys.h"

// Locals that start from zero, and the steps ON_REQUEST that finish them.
typedef struct Totals {
    size_t start;
    size_t end;
    IntArray epilogues;
} Totals;

typedef struct Gradient {
    int64_t height; // of a band
    int step_count; // the first so many steps ON_REQUEST run for each chunk
    Mask mask;
    Totals by_query; // for one band
    Totals by_key;   // for all the keys
} Gradient;

// Its state is a Gradient. The nest's outer axes are the matrices, and the rows of one.
Status gradient_of_matrix(Tile *tile, const void *state);
