// A *slice* is a kernel that does the work of another kernel, its *whole*, or part of that work,
// for one *box*: a range of each axis. Code that works tile by tile is made from slices, which are
// compiled like any other kernel. Take the whole c[i, j] = relu(sum over k of a[i, k] * b[k, j]):
//
//   - the slice that `wanted` b[k, j] copies a box of b to scratch memory. It packs a panel;
//   - the slice that is `given` the sum reads it from scratch memory, and stores its relu. It is
//     the epilogue;
//   - a slice with neither does all the work for its box, as a chain needs for one band.
//
// A slice has arguments of its own. Each has a *supply*, which says how to work it out from the
// whole's arguments and the box.
#pragma once

#include "kernel/kernel.h"

typedef struct Box {
    int64_t start[MAX_AXES];
    int64_t length[MAX_AXES];
} Box;

typedef struct SliceRequest {
    IntArray axes;        // those that the slice uses, outermost first
    AxisSet outer;        // which of them are outer in the slice
    const int64_t *block; // by axis: the longest side of a box
    AxisSet ragged;       // where a box may be shorter, even if the block divides the extent
    // For a widened kernel: where the block, and the stride below, may differ for another shape.
    AxisSet varying_blocks;
    AxisSet varying_strides;
    // One value may pass through scratch memory, where it lies with these strides.
    Ref given;  // it is read from there, and the slice does the whole kernel's stores; or NONE
    Ref wanted; // storing it there is all that the slice does; or NONE
    const int64_t *strides;
    // In a chain, some of the whole's buffers exist only for the present box, in scratch memory.
    // For each buffer this is the byte at which it lies there, or NONE. It is NULL if there are
    // none.
    const int64_t *local_at;
    // The last so many buffers are such locals, for which launches of the whole pass nothing.
    int added_buffers;
    AxisSet whole_in_locals; // axes of which those hold all, and not just the box
} SliceRequest;

typedef enum SupplyKind {
    SUPPLY_BOX,      // in the whole's buffer `index`, `scale` bytes and the `moves` from its start
    SUPPLY_SCRATCH,  // the scratch memory, from the byte `scale` and the `moves`
    SUPPLY_ARGUMENT, // the whole's argument `index`
    SUPPLY_NUMBER,   // `scale`
    SUPPLY_START,    // where the box starts along the axis `index`
    SUPPLY_LENGTH    // its length along that axis, times `scale`
} SupplyKind;

// For each step along the axis at which a box starts, an address moves by this many bytes.
typedef struct Move {
    int axis;
    int64_t bytes;
} Move;

// Where an argument of the slice comes from.
typedef struct Supply {
    SupplyKind kind;
    int index;
    int64_t scale;
    ARRAY(Move) moves;
} Supply;

typedef struct Slice {
    Kernel *kernel; // not kept: it is gone once the plan is linked
    ARRAY(Supply) supplies;
} Slice;

// The supplies live in `kept`.
Slice kernel_slice(Arena *arena, Arena *kept, const Kernel *whole, const SliceRequest *request);

// Fills in the slice's arguments from those of the whole.
void slice_arguments(const Slice *slice, const Argument *arguments, const Box *box, void *scratch,
                     Argument *out);

// Where an access is at the start of a box, which is 0 along all but these axes.
Supply box_supply(Arena *kept, const Kernel *k, const Access *access, AxisSet axes);

static inline int64_t box_bytes(const Supply *supply, const Box *box) {
    int64_t bytes = supply->scale;
    for (int i = 0; i < supply->moves.count; i++)
        bytes += box->start[supply->moves.items[i].axis] * supply->moves.items[i].bytes;
    return bytes;
}

// The result may lie outside the buffer, where a guard keeps the kernel from reading. C forbids
// forming such a pointer, so the sum is of integers.
static inline void *box_address(const Supply *supply, const Argument *arguments, const Box *box) {
    return (void *)((uintptr_t)arguments[supply->index].pointer +
                    (uintptr_t)box_bytes(supply, box));
}
