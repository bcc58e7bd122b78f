// The *online softmax*: the step of a nest that takes one band of queries through the keys, chunk
// by chunk. Kernels give each chunk's result as if there were no other keys, with the peak m of its
// scores and the total t of exp(score - m). The chunk's share of the whole is t exp(m), so
//
//     M' = max(M, m)      T' = T exp(M - M') + t exp(m - M')
//     result' = (T exp(M - M') result + t exp(m - M') the chunk's result) / T'
//
// Only one chunk's scores ever exist, and keys that no query of the band may see are never read.
#pragma once

#include "target/steps/keys.h"

// Where the nest's locals have these for each row of the band, in this order and with nothing else
// between. A result is right only once it has been multiplied by its scale.
typedef struct Attended {
    size_t peaks_at;
    size_t totals_at;
    size_t scales_at;
    size_t results_at;
} Attended;

typedef struct Online {
    DType dtype;   // of all that is Attended: float32 or float64
    int64_t width; // of one row's result
    int64_t pitch; // the elements from one row's result to the next
    bool is_safe;  // a row that sees nothing gives zeros, and not NaN
    Attended chunk;
    Attended earlier; // all the chunks before that one
    Mask mask;
} Online;

// The first so many steps ON_REQUEST fill `chunk`.
enum { CHUNK_STEPS = 4 };

// Leaves what all the keys give in `chunk`. Its state is an Online, and the keys are the nest's
// only inner axis.
Status online_softmax(Tile *tile, const void *state);
