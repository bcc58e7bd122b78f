// A dot instruction multiplies narrow numbers, and adds a few neighbouring products to each lane of
// a vector of sums. So one step of a microkernel takes several points of the depth:
//
//     sums[column] += row[0] * panel[column][0] + ... + row[depth - 1] * panel[column][depth - 1]
//
// The row's elements fill one word, which is broadcast. Each instruction is a line of a table, from
// which the panels' layout, the microkernel and the estimate of cycles all follow.
#pragma once

#include "kernel/machine.h"
#include "target/cpu/llvm/writer.h"

enum { WORD_BYTES = 4 };

typedef struct Dot {
    const char *name;
    // What it multiplies, and what it sums in. With int16 sums a column has two lanes, which must
    // be added up in 32 bits before they overflow.
    DType rows;
    DType columns;
    DType sums;
    double speed; // beside a float32 multiply-add of the same width, for each product
    // A machine has it if it has this architecture, and any of these extensions that are named.
    const char *architecture; // or NULL for all
    unsigned extensions;
    // LLVM's names for it on vectors of 16, 32 and 64 bytes. Without one, it is spelled out.
    const char *intrinsics[3];
    const char *operand_type; // the elements as which LLVM wants the factors, if not their own
    bool takes_sums;          // or else its result is added to them
    // It does many rows and steps at once (matrix.h), and leaves the last few steps to the
    // instruction that has the same types.
    bool is_matrix;
    // It would saturate for some bytes of the rows, which are taken out first (outliers.h).
    bool has_outliers;
    // It is two plain multiply-adds, for columns that fill just one vector. Each column takes two
    // lanes, and a row's two points are broadcast at once, so there are half as many loads.
    bool is_paired;
} Dot;

extern const Dot DOTS[];
extern const int DOT_COUNT;

// The points of the depth in one step. NULL stands for a plain multiply-add.
static inline int dot_depth(const Dot *dot) {
    return dot ? (1 + dot->is_paired) * WORD_BYTES / dtype_size(dot->rows) : 1;
}

// The one whose sums are int16.
const Dot *dot_with_short_sums(void);
bool machine_has_dot(const Machine *machine, const Dot *dot);

// Gives the new sums. Each operand is one whole vector of the instruction's type for it.
Register write_dot(Writer *w, const Dot *dot, Register sums, Register row, Register columns);
// Adds up each two neighbouring lanes of int16, as an int32.
Register write_int16_pair_sums(Writer *w, Register x);
// The same for floats.
Register write_float_pair_sums(Writer *w, Register x);
// A 16-bit float, or an integer, as a wider dtype.
Register write_widened(Writer *w, DType dtype, Register x);
// The same bits as a vector of another dtype.
Register write_reinterpreted(Writer *w, DType dtype, Register x);
