// A slice is a kernel that does another's work, or part of it, for one box of its axes. Code that
// works block by block is made from slices, and they are compiled like any other kernel. The
// kernel that a slice was cut from is its "whole".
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
    // By buffer, or NULL: NONE, or the byte of scratch memory at which just the box's part lies.
    const int64_t *local_at;
} SliceRequest;

typedef enum SupplyKind {
    SUPPLY_BOX,      // where the whole's access `index` is at the start of the box
    SUPPLY_SCRATCH,  // the scratch memory, from the byte `scale`
    SUPPLY_ARGUMENT, // the whole's argument `index`
    SUPPLY_NUMBER,   // `scale`
    SUPPLY_START,    // where the box starts along the axis `index`
    SUPPLY_LENGTH    // its length along that axis, times `scale`
} SupplyKind;

// Where an argument of the slice comes from.
typedef struct Supply {
    SupplyKind kind;
    int index;
    int64_t scale;
} Supply;

typedef struct Slice {
    const Kernel *whole;
    Kernel *kernel; // only until it has its code
    AxisSet cut;    // the axes along which a box may start anywhere but at 0
    ARRAY(Supply) supplies;
} Slice;

// The supplies live in `kept`. Before a run, `whole` may be replaced by a kernel_create_like of it.
Slice kernel_slice(Arena *arena, Arena *kept, const Kernel *whole, const SliceRequest *request);

// Fills in the slice's arguments from those of the whole.
void slice_arguments(const Slice *slice, const Argument *arguments, const Box *box, void *scratch,
                     Argument *out);

// Where an access is at the start of a box, which is 0 along all but these axes.
void *box_address(const Kernel *k, const Access *access, const Argument *arguments, const Box *box,
                  AxisSet axes);
