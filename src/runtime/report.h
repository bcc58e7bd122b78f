// The text of `explain`: each kernel with its operators, what fusing them saves, and why it ends.
#ifndef TENON_RUNTIME_REPORT_H
#define TENON_RUNTIME_REPORT_H

#include "runtime/memory.h"
#include "runtime/picture.h"
#include "runtime/plan.h"

typedef struct Report {
    const Program *program;
    tenon_detail detail;

    // These start as zero.
    Arena arena;
    Text text;
    Picture *picture;     // if one is wanted
    Table described;      // plans: a loop meets the same ones again
    Table counted;        // constants
    Table listed;         // blueprints
    const Region *region; // the one being described
    bool *saves_nothing;  // for each of its primitives: it is stored, or has been counted
    int routines;
    int kernels;
    int host_operators;
    double bytes_saved;
    int64_t slab_bytes;
    int64_t peak_bytes;
    double constant_bytes;
} Report;

void report_begin(Report *report);
void report_redo(Report *report);
void report_region(Report *report, const Region *region, const Partition *partition);
// `kernels` are the chain's, widened.
void report_launch(Report *report, const Partition *partition, const Chain *chain,
                   const Kernel *const *kernels, const Launch *launch, const Machine *machine);
void report_memory(Report *report, const MemoryPlan *memory, Constants constants);
void report_exit(Report *report, const Region *region);
// For tenon_text_free.
char *report_finish(Report *report);

#endif
