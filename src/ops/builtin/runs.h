// Walks tensors in row-major order, a run of evenly spaced elements at a time. A builtin then finds
// its place and looks at dtypes once for each run, and its inner loops are plain.
#pragma once

#include "base/datum/datum.h"

// Few enough to keep something for each on the stack.
enum { LONGEST_RUN = 1024 };

// Elements that are neighbours along the last dimension. A zeroed one stands before the first.
typedef struct Run {
    int64_t start[MAX_RANK]; // the index of its first element
    int64_t count;
} Run;

// Moves to the next run of a layout with at least one dimension. False if there is none.
bool run_next(Run *run, const Layout *layout);
// In elements. The layout has the sizes of the one that is being walked.
int64_t run_offset(const Run *run, const Layout *layout);
// Writes the places in the run of x's elements that are not zero, and returns how many there are.
int run_find_set(const Run *run, const TensorObject *x, int16_t places[LONGEST_RUN]);
int64_t count_set(const TensorObject *x);

// Gives two layouts of equal sizes longer runs, in the same order, and at least one dimension.
void merge_dimensions(Layout *a, Layout *b);
