// Plain C, since it only moves elements. For weights it runs once.
#include "target/cpu/product/panels.h"

#include <string.h>

static void gather_step(const Panels *p, const char *source, int64_t columns, int64_t points,
                        char *step) {
    int64_t size = dtype_size(p->dtype);
    int64_t column_bytes = size * p->step_points;
    int64_t stride = p->depth.count ? p->strides[p->depth.items[p->depth.count - 1]] : 0;
    if (columns < p->columns || points < p->step_points)
        memset(step, 0, (size_t)(p->columns * column_bytes));
    int64_t together = stride == size ? points : 1;
    for (int64_t point = 0; point < points; point += together)
        copy_strided(step + point * size, column_bytes, source + point * stride,
                     p->strides[p->column_axis], columns, together * size);
}

// Up to eight bytes. Adding 8 to a signed nibble is the same as flipping its top bit.
static inline void join_word(const Panels *p, const char *low, const char *high, char *step,
                             size_t bytes) {
    const uint64_t each = UINT64_MAX / UINT8_MAX;
    uint64_t flips = each * (uint64_t)-nibbles_lowest(p->nibbles);
    uint64_t halves[2] = {0};
    memcpy(&halves[0], low, bytes);
    memcpy(&halves[1], high, bytes);
    uint64_t joined = ((halves[0] ^ flips) & each * 15) | ((halves[1] ^ flips) & each * 15) << 4;
    memcpy(step, &joined, bytes);
}

static void join_nibbles(const Panels *panels, const char *bytes, char *step) {
    const Panels p = *panels; // which no store to the step could then change
    int64_t vector = (int64_t)p.lanes * p.step_points;
    const char *end = bytes + (int64_t)p.columns * p.step_points;
    for (; bytes + vector < end; bytes += 2 * vector, step += vector) {
        if (vector < (int64_t)sizeof(uint64_t))
            join_word(&p, bytes, bytes + vector, step, (size_t)vector);
        for (int64_t at = 0; at + (int64_t)sizeof(uint64_t) <= vector; at += sizeof(uint64_t))
            join_word(&p, bytes + at, bytes + vector + at, step + at, sizeof(uint64_t));
    }
}

static char *fill_along(const Panels *p, int place, const char *source, const int64_t *sides,
                        char *step) {
    int axis = place < p->depth.count ? p->depth.items[place] : NONE;
    int64_t side = axis == NONE ? 1 : sides[axis];
    int64_t stride = axis == NONE ? 0 : p->strides[axis];
    if (place < p->depth.count - 1) {
        for (int64_t at = 0; at < side; at++)
            step = fill_along(p, place + 1, source + at * stride, sides, step);
        return step;
    }
    char bytes[LONGEST_STEP_BYTES];
    int64_t step_bytes = panels_step_bytes(p);
    for (int64_t at = 0; at < side; at += p->step_points, step += step_bytes) {
        gather_step(p, source + at * stride, sides[p->column_axis],
                    min_int(p->step_points, side - at), p->nibbles ? bytes : step);
        if (p->nibbles)
            join_nibbles(p, bytes, step);
    }
    return step;
}

void panel_fill(const Panels *p, const char *source, const int64_t *sides, char *panel) {
    fill_along(p, 0, source, sides, panel);
}
