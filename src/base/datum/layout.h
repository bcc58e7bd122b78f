// Sizes and strides: where each element of a tensor lies, relative to its first.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 12 };

// No tensor has or spans more elements, so index arithmetic cannot overflow.
#define MAX_ELEMENTS ((int64_t)1 << 48)

typedef struct Layout {
    int rank;
    int64_t sizes[MAX_RANK];
    int64_t strides[MAX_RANK];
} Layout;

static inline int64_t min_int(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_int(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

// The greatest common divisor. That of a and 0 is a.
static inline int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

static inline int64_t round_up(int64_t a, int64_t unit) {
    return divide_up(a, unit) * unit;
}

// A size for the blocks into which to cut `extent`, of at most about `most`. An extent within that
// is one block. Otherwise the size is a multiple of `unit`: one above half of `most` that divides
// the extent, or failing that, one that leaves the last block nearly full.
int64_t even_side(int64_t extent, int64_t most, int64_t unit);

// Whether sizes and strides (which may be NULL) are not negative, and within MAX_ELEMENTS.
bool layout_is_possible(int rank, const int64_t *sizes, const int64_t *strides);

Layout layout_row_major(int rank, const int64_t *sizes);
// Without gaps, with dimension order[0] outermost.
Layout layout_in_order(int rank, const int64_t *sizes, const int *order);
// Dimension d of the result is dimension order[d] of `layout`.
Layout layout_permute(const Layout *layout, const int *order);
// The dimensions by falling stride. Ties keep their order.
void layout_memory_order(const Layout *layout, int *order);
// The same elements in the same order, with the fewest dimensions.
Layout layout_coalesce(const Layout *layout);

bool sizes_have_elements(int rank, const int64_t *sizes);
int64_t layout_count(const Layout *layout);
// From the first element to just past the last.
static inline int64_t layout_span(const Layout *layout) {
    int64_t span = 1;
    for (int d = 0; d < layout->rank; d++) {
        if (layout->sizes[d] == 0)
            return 0;
        span += (layout->sizes[d] - 1) * layout->strides[d];
    }
    return span;
}

// The offset of the element that is `position`th in row-major order.
int64_t layout_offset(const Layout *layout, int64_t position);

bool layout_same_sizes(const Layout *a, const Layout *b);
static inline bool layout_equal(const Layout *a, const Layout *b) {
    if (a->rank != b->rank)
        return false;
    for (int d = 0; d < a->rank; d++)
        if (a->sizes[d] != b->sizes[d] || a->strides[d] != b->strides[d])
            return false;
    return true;
}

// Row-major, as PyTorch judges it: dimensions of size 1 may have any stride.
bool layout_is_contiguous(const Layout *layout);
// Whether a stride of zero puts several elements in the same place.
bool layout_is_expanded(const Layout *layout);
// Whether its dimensions can be put in an order that is contiguous.
bool layout_is_dense(const Layout *layout);
