// A *rolling* chain is a nest whose kernels pass buffers that never exist whole. Each such buffer
// has a *window* in scratch memory, which holds just the stretch that the present band needs, and
// moves along from band to band. Take two convolutions of 3 x 3, in bands of 4 rows:
//
//     band    the second makes rows    so the window holds    of which the first makes
//     0       0 to 3                   0 to 5                 0 to 5
//     1       4 to 7                   4 to 9                 6 to 9; 4 and 5 are kept
//
// A thread's first band has nothing kept, and makes all that it needs. The values are the same
// either way, so no result depends on how the bands are shared out.
//
// All this is worked out from addresses alone. So it does not matter how each kernel has arranged
// its axes, and a kernel that fills an image's border is a member like any other.
#pragma once

#include "target/nest.h"

enum { MAX_CUT_AXES = 4 };

// How a kernel reads or writes a passed buffer. Its first row reaches the elements `first`, and the
// others are moved by the strides. No row starts before an earlier one does.
typedef struct Footprint {
    int window;
    bool writes;
    Stretch first;
    int64_t strides[MAX_CUT_AXES];
} Footprint;

// A kernel runs in part along a few of its outer axes, the *cut* ones. Its *rows* are the points of
// those, in order.
typedef struct Roller {
    const Kernel *k; // of which only the axes are used
    int cut_count;
    int cut_axes[MAX_CUT_AXES];
    int64_t extents[MAX_CUT_AXES];
    int64_t rows;
    ARRAY(Footprint) footprints;
} Roller;

// An argument that points this many elements into a passed buffer.
typedef struct WindowArgument {
    int argument;
    int64_t offset;
} WindowArgument;

typedef struct Window {
    DType dtype;
    int64_t count; // of the whole buffer
    double limit;  // as in limits.h, or 0
    int last_writer;
    size_t at; // among the nest's locals
    ARRAY(WindowArgument) arguments;
} Window;

// The nest's outer axes are the last roller's cut axes, and its steps ON_REQUEST are the rollers'.
typedef struct Rolling {
    ARRAY(Roller) rollers;
    ARRAY(Window) windows;
    int argument_count;
    // Locals: a copy of the arguments; a Stretch for each roller; and four for each window.
    size_t arguments_at;
    size_t stretches_at;
} Rolling;

// Works backwards from the last roller's rows, which the caller has set. The others' are those of
// the band before, or zeros, and become what each must do now. For each window this gives what the
// band reads, and all that it reads or writes.
void rolling_plan_band(const Rolling *r, Stretch *rows, Stretch *read, Stretch *reached);

// The nest's step for EACH_CHUNK, whose state is a Rolling.
Status rolling_run_band(Tile *tile, const void *state);
