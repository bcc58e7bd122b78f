#include "runtime/report.h"

#include <inttypes.h>
#include <string.h>

#define REASON_TEXT(name, text) text,
static const char *const REASONS[] = {FOR_REASONS(REASON_TEXT)};

static const Node *node_of(const Report *report, int step) {
    return report->program->steps.items[step].node;
}

static const char *describe(Report *report, int step) {
    return node_describe(&report->arena, report->program->graph, node_of(report, step));
}

static const char *bytes_text(Report *report, double bytes) {
    static const char *const UNITS[] = {"bytes", "KiB", "MiB", "GiB"};
    int unit = 0;
    for (; bytes >= 10 * 1024 && unit < COUNT_OF(UNITS) - 1; unit++)
        bytes /= 1024;
    return arena_print(&report->arena, "%.0f %s", bytes, UNITS[unit]);
}

static double bytes_of(const PrimNode *node) {
    return (double)node->count * dtype_size(node->dtype);
}

// Unfused, a value that passes from one operator to another is written once and read once.
static double bytes_saved(Report *report, const Partition *partition, const Lowered *lowered) {
    const PrimGraph *g = partition->indices.g;
    IntArray passed = {0};
    EACH (const Prim, prim, lowered->computed) {
        const PrimNode *user = prim_node(g, *prim);
        for (int i = 0; i < user->operand_count; i++)
            if (prim_node(g, user->operands[i])->origin != user->origin &&
                prim_node(g, user->operands[i])->kind != PRIM_VIEW &&
                partition->buffer[user->operands[i]] == NONE)
                PUSH(&report->arena, passed, user->operands[i]);
    }
    sort_distinct(&passed);
    double bytes = 0;
    EACH (const Prim, prim, passed)
        bytes += 2 * bytes_of(prim_node(g, *prim));
    return bytes;
}

static void print_kernel_ir(Report *report, const Kernel *kernel) {
    Text ir = {.arena = &report->arena};
    kernel_print(kernel, &ir);
    for (const char *line = text_string(&ir); *line; line = strchr(line, '\n') + 1)
        text_print(&report->text, "    | %.*s\n", (int)strcspn(line, "\n"), line);
}

void report_kernel(Report *report, const Partition *partition, const Group *group,
                   const Lowered *lowered, const Launch *launch) {
    const PrimGraph *g = partition->indices.g;
    Text *text = &report->text;
    text_print(text, "kernel %d: %s", ++report->kernels, launch->label.name);
    text_print(text, ", over %" PRId64 " element%s, %s\n", group->count,
               group->count == 1 ? "" : "s",
               launch->variant->interpreted ? "interpreted" : machine_host()->name);
    EACH (const int, step, launch->label.steps)
        text_print(text, "    %s\n", describe(report, *step));
    EACH (const Store, store, group->stores) {
        const PrimNode *node = prim_node(g, store->owner);
        double elements = store->value == store->owner ? (double)node->count : (double)group->count;
        text_print(text, "    stores %s from %s, which %s\n",
                   bytes_text(report, elements * dtype_size(node->dtype)),
                   node_of(report, node->origin)->kind, REASONS[store->reason]);
    }
    double saved = bytes_saved(report, partition, lowered);
    report->bytes_saved += saved;
    if (saved > 0)
        text_print(text, "    saves %s of memory traffic\n", bytes_text(report, saved));
    if (report->detail >= TENON_DETAIL_KERNELS)
        print_kernel_ir(report, lowered->kernel);
}

void report_exit(Report *report, const Region *region) {
    report->host_operators += region->exit == EXIT_HOST;
    if (region->exit == EXIT_HOST)
        text_print(&report->text, "host: %s: %s\n", describe(report, region->end), region->reason);
    else if (region->exit == EXIT_CONTINUE && node_of(report, region->end))
        text_print(&report->text, "fusion stops before %s: %s\n", describe(report, region->end),
                   region->reason);
}

void report_totals(Report *report) {
    text_print(&report->text, "%d kernel%s, %d host operator%s, %s of memory traffic saved\n",
               report->kernels, report->kernels == 1 ? "" : "s", report->host_operators,
               report->host_operators == 1 ? "" : "s", bytes_text(report, report->bytes_saved));
}
