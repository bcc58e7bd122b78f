// Without VNNI, the fastest instruction for bytes adds each pair of products in 16 bits, and
// saturates. But it cannot saturate, whatever the weights, if the pair of the row's own bytes adds
// up to at most 256. Nearly all pairs of real activations do, once an *offset* is taken from each
// byte.
//
// So the few that do not are taken out of the packed rows, and listed as *outliers*, which a second
// microkernel multiplies one at a time. The sums are exact for any bytes; only the speed depends on
// them. Weights within LARGEST_REDUCED cannot saturate with any bytes, so they need none of this.
#pragma once

#include <stdint.h>

// The microkernel reads these as four words.
typedef struct Outlier {
    int32_t sums_at; // where its row's sums start, in elements
    int32_t step;
    uint32_t word; // a step of a row, which is zero but for this byte
    int32_t sign;
} Outlier;

typedef struct PackedRows {
    uint8_t *bytes;
    int64_t count;
    int64_t row_bytes;  // from one row to the next
    int64_t used_bytes; // of each
    int64_t sum_stride;
} PackedRows;

// An offset that suits these rows: 0 if their bytes are mostly small, as after a ReLU.
int outliers_offset(PackedRows rows);
// How many may be listed. With more it is faster to multiply twice, by every other byte.
int64_t outliers_room(int64_t rows, int64_t row_bytes);
// Takes the offset from each byte, and the outliers from the rows. Gives their count, or -1 if
// there is no room for them, and the rows are then spoilt.
int64_t outliers_take(PackedRows rows, int offset, Outlier *list);
// Clears the first byte of each pair, or the second.
void outliers_clear_half(PackedRows rows, int half);
