// Steps from one run to the next, and finds the elements of a run that are not zero.
#include "ops/builtin/runs.h"

#include <string.h>

bool run_next(Run *run, const Layout *layout) {
    int last = layout->rank - 1;
    if (!run->count && !layout_count(layout))
        return false;
    run->start[last] += run->count;
    for (int d = last; run->start[d] == layout->sizes[d]; d--) {
        if (!d)
            return false;
        run->start[d] = 0;
        run->start[d - 1]++;
    }
    run->count = min_int(layout->sizes[last] - run->start[last], LONGEST_RUN);
    return true;
}

int64_t run_offset(const Run *run, const Layout *layout) {
    int64_t offset = 0;
    for (int d = 0; d < layout->rank; d++)
        offset += run->start[d] * layout->strides[d];
    return offset;
}

// Every place is written, and kept only if it counts: a branch on a mask is often guessed wrongly.
// An element is zero if all of its `bits` are, which for a float leave out the sign.
static inline int find_set(const char *data, int64_t step, int count, size_t size, uint64_t bits,
                           int16_t *places) {
    int found = 0;
    for (int i = 0; i < count; i++) {
        uint64_t element = 0;
        memcpy(&element, data + i * step, size);
        places[found] = (int16_t)i;
        found += (element & bits) != 0;
    }
    return found;
}

int run_find_set(const Run *run, const TensorObject *x, int16_t places[LONGEST_RUN]) {
    int size = dtype_size(x->dtype);
    const char *data = x->data + run_offset(run, &x->layout) * size;
    int64_t step = x->layout.strides[x->layout.rank - 1] * size;
    uint64_t bits = dtype_is_float(x->dtype) ? ~(1ULL << (8 * size - 1)) : UINT64_MAX;
    int count = (int)run->count;
    switch (size) { // so that each copy has a constant size
    case 1: return find_set(data, step, count, 1, bits, places);
    case 2: return find_set(data, step, count, 2, bits, places);
    case 4: return find_set(data, step, count, 4, bits, places);
    default: return find_set(data, step, count, 8, bits, places);
    }
}

int64_t count_set(const TensorObject *x) {
    TensorObject merged = *x;
    merge_dimensions(&merged.layout, &(Layout){0});
    int16_t places[LONGEST_RUN];
    int64_t count = 0;
    for (Run run = {0}; run_next(&run, &merged.layout);)
        count += run_find_set(&run, &merged, places);
    return count;
}

void merge_dimensions(Layout *a, Layout *b) {
    Layout *both[] = {a, b};
    int rank = 0;
    for (int d = 0; d < a->rank; d++) {
        int64_t size = a->sizes[d];
        if (size == 1)
            continue;
        bool continues = rank && a->strides[rank - 1] == size * a->strides[d] &&
                         b->strides[rank - 1] == size * b->strides[d];
        size *= continues ? a->sizes[--rank] : 1;
        for (int i = 0; i < COUNT_OF(both); i++) {
            both[i]->sizes[rank] = size;
            both[i]->strides[rank] = both[i]->strides[d];
        }
        rank++;
    }
    a->rank = b->rank = rank;
    if (!rank)
        *a = *b = (Layout){1, {1}, {1}};
}
