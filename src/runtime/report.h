// The text of `explain`: each kernel with its operators, what fusing them saves, and why it ends.
#ifndef TENON_RUNTIME_REPORT_H
#define TENON_RUNTIME_REPORT_H

#include "fuse/lower.h"
#include "runtime/plan.h"

typedef struct Report {
    Arena arena;
    Text text;
    const Program *program;
    tenon_detail detail;
    Table described; // plans: a loop meets the same ones again
    int kernels;
    int host_operators;
    double bytes_saved;
} Report;

void report_kernel(Report *report, const Partition *partition, const Group *group,
                   const Lowered *lowered, const Launch *launch);
void report_exit(Report *report, const Region *region);
void report_totals(Report *report);

#endif
