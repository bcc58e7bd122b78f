// The Packer of a frozen part, and its reverse.
//
// A packer's `layout` is a head, and then a dimension for each batch axis, for the columns, and for
// the depth. That is all that decides where an element goes, so unpacking needs nothing else, and
// can be done long after the code that asked for the panels has gone.
#include "target/cpu/product/tiled.h"

#include <string.h>

// Its fields have one width, since it is compared as bytes.
typedef struct Head {
    int64_t columns;
    int64_t lanes;
    int64_t dtype;
    int64_t nibbles;
    int64_t step_points;
    int64_t batch_axes;
} Head;

typedef struct Dimension {
    int64_t extent;
    int64_t stride; // in bytes
} Dimension;

typedef struct Packing {
    Head head;
    Dimension dimensions[MAX_AXES];
    int count; // which a layout gives by its length
} Packing;

// ---- Describing ----

static Dimension dimension_of(const Part *part, int axis) {
    return (Dimension){kernel_extent(part->t->k, axis), part->panels.strides[axis]};
}

// Axes of the depth that continue each other count as one, since a shape may cut them anywhere.
// That holds unless the inner one is padded.
static Packing packing_of(const Part *part) {
    const Panels *panels = &part->panels;
    const Tiling *tiling = &part->t->tiling;
    Packing p = {.head = {panels->columns, panels->lanes, panels->dtype, panels->nibbles,
                          panels->step_points, tiling->batches.count}};
    EACH (const int, axis, tiling->batches)
        p.dimensions[p.count++] = dimension_of(part, *axis);
    p.dimensions[p.count++] = dimension_of(part, tiling->column_axis);
    for (int i = 0; i < panels->depth.count; i++) {
        Dimension inner = dimension_of(part, panels->depth.items[i]);
        Dimension *outer = &p.dimensions[p.count - 1];
        bool is_padded = i == panels->depth.count - 1 && inner.extent % panels->step_points;
        if (i && outer->stride == inner.extent * inner.stride && !is_padded)
            *outer = (Dimension){outer->extent * inner.extent, inner.stride};
        else
            p.dimensions[p.count++] = inner;
    }
    return p;
}

// The dimensions leave no gap if each has the stride that those with smaller strides reach. One
// that only repeats an element does not count.
static size_t covered_bytes(const Packing *p) {
    int64_t reach = dtype_size((DType)p->head.dtype);
    int64_t all = reach;
    for (int i = 0; i < p->count; i++)
        all *= p->dimensions[i].stride ? p->dimensions[i].extent : 1;
    for (int round = 0; round < p->count; round++)
        for (int i = 0; i < p->count; i++)
            reach *= p->dimensions[i].stride == reach ? p->dimensions[i].extent : 1;
    return reach == all ? (size_t)all : 0;
}

// ---- Unpacking ----

static void split_nibbles(const Head *head, const char *step, char *bytes) {
    int lowest = nibbles_lowest((Nibbles)head->nibbles);
    int64_t vector = head->lanes * head->step_points;
    for (int pair = 0; pair < head->columns / head->lanes / 2; pair++) {
        for (int64_t i = 0; i < vector; i++) {
            bytes[i] = (char)(((uint8_t)step[i] & 15) + lowest);
            bytes[vector + i] = (char)(((uint8_t)step[i] >> 4) + lowest);
        }
        step += vector;
        bytes += 2 * vector;
    }
}

// `columns` and `points` are those of the step that are not padding. Returns the next step.
static const char *empty_step(const Head *head, const char *step, Dimension columns,
                              Dimension points, char *to) {
    int64_t size = dtype_size((DType)head->dtype);
    int64_t column_bytes = size * head->step_points;
    char bytes[LONGEST_STEP_BYTES];
    if (head->nibbles)
        split_nibbles(head, step, bytes);
    const char *from = head->nibbles ? bytes : step;
    int64_t together = points.stride == size ? points.extent : 1;
    for (int64_t point = 0; point < points.extent; point += together)
        copy_strided(to + point * points.stride, columns.stride, from + point * size, column_bytes,
                     columns.extent, together * size);
    return step + head->columns * column_bytes / (head->nibbles ? 2 : 1);
}

// Empties the steps along the depth's dimensions from `place` on. A part that is the same all along
// the depth has one step.
static const char *empty_panel(const Packing *p, int place, const char *step, Dimension columns,
                               char *to) {
    Dimension depth = place < p->count ? p->dimensions[place] : (Dimension){1, 0};
    if (place < p->count - 1) {
        for (int64_t at = 0; at < depth.extent; at++)
            step = empty_panel(p, place + 1, step, columns, to + at * depth.stride);
        return step;
    }
    for (int64_t at = 0; at < depth.extent; at += p->head.step_points) {
        Dimension points = {min_int(p->head.step_points, depth.extent - at), depth.stride};
        step = empty_step(&p->head, step, columns, points, to + at * depth.stride);
    }
    return step;
}

static const char *empty_batches(const Packing *p, int place, const char *panel, char *to) {
    Dimension along = p->dimensions[place];
    if (place < p->head.batch_axes) {
        for (int64_t at = 0; at < along.extent; at++)
            panel = empty_batches(p, place + 1, panel, to + at * along.stride);
        return panel;
    }
    for (int64_t at = 0; at < along.extent; at += p->head.columns) {
        Dimension columns = {min_int(p->head.columns, along.extent - at), along.stride};
        panel = empty_panel(p, place + 1, panel, columns, to + at * along.stride);
    }
    return panel;
}

static Packing packing_in(Bytes layout) {
    Packing p = {.count = (int)((layout.length - sizeof(Head)) / sizeof(Dimension))};
    memcpy(&p, layout.data, layout.length);
    return p;
}

static void unpack(Bytes layout, const void *packed, void *buffer) {
    Packing p = packing_in(layout);
    empty_batches(&p, 0, packed, buffer);
}

// ---- Single rows ----

// A row of a table is a column of the product, so it has a few elements in each step of one panel.
static size_t row_bytes(const Packing *p) {
    int64_t size = dtype_size((DType)p->head.dtype);
    Dimension depth = p->dimensions[1];
    bool has_rows = !p->head.batch_axes && p->count == 2 && depth.stride == size &&
                    p->dimensions[0].stride == depth.extent * size;
    return has_rows ? (size_t)p->dimensions[0].stride : 0;
}

static void unpack_row(Bytes layout, const void *packed, int64_t row, void *buffer) {
    Packing p = packing_in(layout);
    Head head = p.head;
    int64_t length = p.dimensions[0].stride;
    int64_t column_bytes = dtype_size((DType)head.dtype) * head.step_points;
    int64_t step_bytes = head.columns * column_bytes / (head.nibbles ? 2 : 1);
    int64_t column = row % head.columns;
    const char *panel =
        (const char *)packed + row / head.columns * divide_up(length, column_bytes) * step_bytes;
    char *to = buffer;
    if (!head.nibbles) {
        int64_t steps = length / column_bytes;
        const char *first = panel + column * column_bytes;
        copy_strided(to, column_bytes, first, step_bytes, steps, column_bytes);
        if (length % column_bytes)
            memcpy(to + steps * column_bytes, first + steps * step_bytes,
                   (size_t)(length % column_bytes));
        return;
    }
    int64_t vector = column / head.lanes;
    const char *step = panel + (vector / 2 * head.lanes + column % head.lanes) * column_bytes;
    int lowest = nibbles_lowest((Nibbles)head.nibbles);
    for (int64_t done = 0; done < length; done += column_bytes, step += step_bytes)
        for (int64_t i = 0; i < min_int(column_bytes, length - done); i++)
            to[done + i] = (char)(((uint8_t)step[i] >> vector % 2 * 4 & 15) + lowest);
}

// ---- The whole ----

Packer tiled_packer(Arena *kept, const Part *part) {
    Packing p = packing_of(part);
    int64_t panels = divide_up(p.dimensions[p.head.batch_axes].extent, p.head.columns);
    for (int i = 0; i < p.head.batch_axes; i++)
        panels *= p.dimensions[i].extent;
    size_t length = sizeof(Head) + (size_t)p.count * sizeof(Dimension);
    return (Packer){part->source.index,
                    (size_t)(panels * part->panel_bytes),
                    {arena_copy(kept, &p, length), length},
                    tiled_pack,
                    part,
                    covered_bytes(&p),
                    unpack,
                    row_bytes(&p),
                    unpack_row};
}
