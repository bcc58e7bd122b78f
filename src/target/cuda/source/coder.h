// What source.c, which writes a kernel's threads and stages, shares with body.c, which
// writes the work on one vector.
//
// In the source, axis 3 is at `i3`, slot 5 is `n5`, buffer 0 is `b0` and scalar 1 is `s1`. The
// value of instruction 12 is `v12`, a reduction's total `r12`, a vector in or for memory `a12`,
// values kept for a later stage `k12`, and a tile in shared memory `t12`.
#pragma once

#include "target/cuda/source/expressions.h"
#include "target/cuda/source/scheme.h"

typedef struct Coder {
    Arena *arena;
    Text text;
    int indent;
    const Kernel *k;
    const Scheme *scheme;
    bool sums_in_double;
} Coder;

// One vector's work. Around it, `count` says how many of its lanes exist, and `stores` whether this
// thread is to store them.
typedef struct Body {
    AxisSet lane_axes;   // none if it is a single point
    const bool *needed;  // by instruction: those to compute
    const bool *recalls; // those among them to take from `k`; may be NULL
    const bool *keeps;   // those to put there; may be NULL
} Body;

// prelude.c: the types and functions that a kernel starts with.
void write_prelude(Text *text, const Scheme *scheme);

// A line that ends in a brace indents those after it, until a line starts by closing it.
void write_text_line(Coder *c, const char *format, ...) PRINTF_LIKE(2);

void write_body(Coder *c, const Body *body);
// Where a load or store is, for the first lane.
const char *address_text(Coder *c, Ref ref);
// The dtype in which a reduction's total is held.
DType total_dtype(const Coder *c, Ref reduction);
// A lambda that combines two totals.
const char *combiner_text(Coder *c, Ref reduction);
