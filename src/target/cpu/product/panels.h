// The layout of panels that hold their elements as the tensor does, and the copy that makes them.
//
// A panel is [steps][columns][points of a step]. A step is one point of the depth, or for a dot
// instruction a few (dots.h). If those do not divide the depth's innermost axis, zeros fill up the
// last step of each pass along it. Zeros also stand for the columns past the last.
//
// Nibbles take half of that. The vectors of a step go in pairs: the first lies in the low half of
// each byte, and the second in the high half. Each is stored less its lowest value, so is unsigned.
#pragma once

#include "base/datum/layout.h"
#include "kernel/kernel.h"

#include <string.h>

enum { LONGEST_STEP_BYTES = 256 }; // of nibbles, at a byte for each

// How one load of a kernel is laid out: a factor's codes, its zero points or its scales.
typedef struct Panels {
    DType dtype;
    Nibbles nibbles;
    int columns; // of one panel
    int lanes;   // the columns of one vector
    int step_points;
    IntArray depth; // the axes along which it has steps, outermost first
    int column_axis;
    int64_t strides[MAX_AXES]; // of the load, in bytes
} Panels;

static inline int64_t panels_step_bytes(const Panels *p) {
    return (int64_t)p->columns * p->step_points * dtype_size(p->dtype) / (p->nibbles ? 2 : 1);
}

// The steps in a box with these sides, by axis.
static inline int64_t steps_within(IntArray depth, int step_points, const int64_t *sides) {
    int64_t steps = 1;
    for (int i = 0; i < depth.count; i++)
        steps *= divide_up(sides[depth.items[i]], i == depth.count - 1 ? step_points : 1);
    return steps;
}

// With a constant `bytes`, each copy is one instruction.
static inline void copy_each(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                             int64_t count, size_t bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

// Copies `count` pieces of `bytes` each. The strides count bytes.
static inline void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                                int64_t count, int64_t bytes) {
    if (bytes == to_stride && bytes == from_stride)
        memcpy(to, from, (size_t)(count * bytes));
    else if (bytes == 1)
        copy_each(to, to_stride, from, from_stride, count, 1);
    else if (bytes == 2)
        copy_each(to, to_stride, from, from_stride, count, 2);
    else if (bytes == 4)
        copy_each(to, to_stride, from, from_stride, count, 4);
    else
        copy_each(to, to_stride, from, from_stride, count, (size_t)bytes);
}

// Fills one panel from a box with these sides, whose first element is at `source`.
void panel_fill(const Panels *p, const char *source, const int64_t *sides, char *panel);
