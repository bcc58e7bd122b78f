// Arithmetic on sizes and strides. Nothing here allocates or fails.
#include "base/datum/layout.h"

int64_t even_side(int64_t extent, int64_t most, int64_t unit) {
    if (extent <= most)
        return extent;
    for (int64_t side = most / unit * unit; 2 * side > most; side -= unit)
        if (extent % side == 0)
            return side;
    return min_int(extent, round_up(divide_up(extent, divide_up(extent, most)), unit));
}

bool layout_is_possible(int rank, const int64_t *sizes, const int64_t *strides) {
    double count = 1;
    double span = 0;
    for (int d = 0; d < rank; d++) {
        if (sizes[d] < 0 || (strides && strides[d] < 0))
            return false;
        count *= (double)max_int(sizes[d], 1);
        span += strides && sizes[d] > 1 ? (double)(sizes[d] - 1) * (double)strides[d] : 0;
    }
    return count <= (double)MAX_ELEMENTS && span <= (double)MAX_ELEMENTS;
}

Layout layout_in_order(int rank, const int64_t *sizes, const int *order) {
    Layout layout = {.rank = rank};
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        layout.sizes[order[i]] = sizes[order[i]];
        layout.strides[order[i]] = stride;
        stride *= max_int(sizes[order[i]], 1);
    }
    return layout;
}

Layout layout_row_major(int rank, const int64_t *sizes) {
    int order[MAX_RANK];
    for (int d = 0; d < MAX_RANK; d++)
        order[d] = d;
    return layout_in_order(rank, sizes, order);
}

Layout layout_permute(const Layout *layout, const int *order) {
    Layout permuted = {.rank = layout->rank};
    for (int d = 0; d < layout->rank; d++) {
        permuted.sizes[d] = layout->sizes[order[d]];
        permuted.strides[d] = layout->strides[order[d]];
    }
    return permuted;
}

void layout_memory_order(const Layout *layout, int *order) {
    for (int d = 0; d < layout->rank; d++) {
        int at = d;
        while (at > 0 && layout->strides[order[at - 1]] < layout->strides[d]) {
            order[at] = order[at - 1];
            at--;
        }
        order[at] = d;
    }
}

Layout layout_coalesce(const Layout *layout) {
    Layout merged = {0};
    for (int d = 0; d < layout->rank; d++) {
        int64_t size = layout->sizes[d];
        if (size == 1)
            continue;
        if (merged.rank && merged.strides[merged.rank - 1] == size * layout->strides[d])
            size *= merged.sizes[--merged.rank];
        merged.sizes[merged.rank] = size;
        merged.strides[merged.rank++] = layout->strides[d];
    }
    return merged;
}

bool sizes_have_elements(int rank, const int64_t *sizes) {
    for (int d = 0; d < rank; d++)
        if (!sizes[d])
            return false;
    return true;
}

int64_t layout_count(const Layout *layout) {
    int64_t count = 1;
    for (int d = 0; d < layout->rank; d++)
        count *= layout->sizes[d];
    return count;
}

int64_t layout_offset(const Layout *layout, int64_t position) {
    int64_t offset = 0;
    for (int d = layout->rank - 1; d >= 0; d--) {
        offset += position % layout->sizes[d] * layout->strides[d];
        position /= layout->sizes[d];
    }
    return offset;
}

bool layout_same_sizes(const Layout *a, const Layout *b) {
    if (a->rank != b->rank)
        return false;
    for (int d = 0; d < a->rank; d++)
        if (a->sizes[d] != b->sizes[d])
            return false;
    return true;
}

bool layout_is_contiguous(const Layout *layout) {
    if (layout_count(layout) == 0)
        return true;
    Layout merged = layout_coalesce(layout);
    return merged.rank == 0 || (merged.rank == 1 && merged.strides[0] == 1);
}

bool layout_is_expanded(const Layout *layout) {
    for (int d = 0; d < layout->rank; d++)
        if (layout->sizes[d] > 1 && !layout->strides[d])
            return layout_count(layout) > 0;
    return false;
}

bool layout_is_dense(const Layout *layout) {
    int order[MAX_RANK];
    layout_memory_order(layout, order);
    Layout sorted = layout_permute(layout, order);
    return layout_is_contiguous(&sorted);
}
