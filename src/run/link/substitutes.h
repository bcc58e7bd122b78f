// What can stand in for the bytes of a model's file (originals.h).
#pragma once

#include "run/link/constants.h"
#include "run/link/originals.h"
#include "target/code.h"

// A constant that a packer has made.
typedef struct Packed {
    const Packer *packer;
    const Constant *constant;
    Held needs; // the constant, and whatever must live for a later plan to find it
} Packed;

// A part of what was packed, from byte `at` on, whose elements were copied from a weight.
typedef struct WeightPiece {
    size_t at;
    DType dtype;
    const char *first;
    Layout layout; // in the weight, which has no gaps
} WeightPiece;

// These unwind.

// For a weight that was packed where it lies.
void substitute_packed(Arena *scratch, Originals *o, const Packed *packed, const char *weight);
// For a weight that was first copied, perhaps with others.
void substitute_piece(Arena *scratch, Originals *o, const Packed *packed, WeightPiece piece);
// For text, such as a graph's JSON, that after loading is read only if the whole file is asked for.
void substitute_deflated(Originals *o, Bytes text);
