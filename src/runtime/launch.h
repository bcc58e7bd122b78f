// A launch: a kernel, and where a run finds its arguments.
#ifndef TENON_RUNTIME_LAUNCH_H
#define TENON_RUNTIME_LAUNCH_H

#include "base/datum/datum.h"
#include "runtime/banded.h"
#include "runtime/label.h"
#include "runtime/staged.h"
#include "runtime/watch.h"

typedef enum Memory {
    MEMORY_SOURCE,
    MEMORY_PRODUCT,
    MEMORY_SLAB,
    MEMORY_REGISTER, // a scalar, passed by value
    MEMORY_NUMBER,   // of a widened kernel; the offset is its bits
    MEMORY_CONSTANT  // which never moves, so the offset is its address
} Memory;

typedef struct Place {
    Memory memory;
    int index;
    int64_t offset; // in bytes
} Place;

typedef struct Check {
    Place failed; // a bool
    Status status;
    const char *message;
} Check;

typedef struct Watched {
    Place place;
    Watch watch;
} Watched;

typedef struct Launch {
    const Variant *variant; // or else it is banded
    const Banded *banded;
    Label label;
    int station; // among its plan's
    ARRAY(Place) arguments;
    ARRAY(Check) checks;    // on the CPU
    ARRAY(Watched) watched; // the buffers with limits that it is the last to store
    ARRAY(Reach) reaches;   // on a GPU, if it is interpreted
} Launch;

// What a run has on one device. A plan's first station is the CPU.
typedef struct Station {
    char *slab;
    // On a GPU.
    Queue queue;
    char *scratch;
    Datum memory; // that those two are in
} Station;

// What the places and registers of a plan are in one run.
typedef struct Operands {
    const Datum *const *sources;
    const Datum *products;
    const Station *stations;
    const Scalar *registers;
    Argument *arguments; // room for those of any launch
} Operands;

// Its only one, or the first of those that it runs band by band.
static inline const Variant *launch_variant(const Launch *launch) {
    return launch->variant ? launch->variant : banded_variant(launch->banded, 0);
}

Status launch_run(const Launch *launch, const Operands *operands);

#endif
