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

// Those that are stored, and those that only finish one that is: if a product is stored, it saves
// nothing that the next kernel adds the bias.
static bool *find_stored_values(Arena *arena, const Partition *partition) {
    const PrimGraph *g = partition->indices.g;
    bool *is_stored = NEW(arena, bool, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        const PrimNode *node = prim_node(g, prim);
        bool is_pointwise = node->kind == PRIM_APPLY || node->kind == PRIM_VIEW;
        is_stored[prim] = partition->buffer[prim] != NONE;
        for (int i = 0; is_pointwise && i < node->operand_count; i++) {
            const PrimNode *operand = prim_node(g, node->operands[i]);
            is_stored[prim] |= is_stored[node->operands[i]] && operand->kind != PRIM_INPUT &&
                               operand->origin == node->origin && operand->count == node->count;
        }
    }
    return is_stored;
}

// Unfused, a value that passes from one operator to another is written once and read once. If
// several kernels compute it, the first is given the saving.
static double claim_savings(Report *report, const PrimGraph *g, const Lowered *lowered) {
    double bytes = 0;
    EACH (const Prim, prim, lowered->computed) {
        const PrimNode *user = prim_node(g, *prim);
        for (int i = 0; i < user->operand_count; i++) {
            const PrimNode *value = prim_node(g, user->operands[i]);
            bool *saves_nothing = &report->saves_nothing[user->operands[i]];
            if (*saves_nothing || value->origin == user->origin || value->kind == PRIM_VIEW)
                continue;
            bytes += 2 * bytes_of(value);
            *saves_nothing = true;
        }
    }
    return bytes;
}

// ---- Kernel IR and code ----

static void print_quoted(Report *report, const char *lines) {
    enum { TAB_STOP = 8 };
    for (const char *at = lines; *at; at += *at == '\n') {
        text_print(&report->text, "    | ");
        size_t start = report->text.length;
        for (; *at && *at != '\n'; at++)
            if (*at == '\t')
                text_print(&report->text, "%*s",
                           TAB_STOP - (int)(report->text.length - start) % TAB_STOP, "");
            else
                text_append(&report->text, at, 1);
        text_print(&report->text, "\n");
    }
}

static void print_kernel_ir(Report *report, const Kernel *kernel) {
    Text ir = {.arena = &report->arena};
    kernel_print(kernel, &ir);
    print_quoted(report, text_string(&ir));
}

typedef struct Listing {
    Report *report;
    const Blueprint *blueprint;
    Arena scratch;
} Listing;

static void print_listing(void *context) {
    Listing *l = context;
    print_quoted(l->report, l->blueprint->generator->list(&l->scratch, l->blueprint));
}

// A routine from a bundle or the disk has only machine code, so every one is generated again.
static void print_routine(Report *report, const Blueprint *blueprint) {
    Text key = {.arena = &report->arena};
    blueprint_identity(blueprint, &key);
    int *number = table_place(&report->arena, &report->listed, key.bytes, key.length);
    if (*number != NONE) {
        text_print(&report->text, "    routine %d, as above\n", *number);
        return;
    }
    *number = ++report->routines;
    text_print(&report->text, "    routine %d%s\n", *number,
               blueprint->kernel ? "" : ", a microkernel");
    Listing listing = {report, .blueprint = blueprint};
    Status status = attempt(print_listing, &listing);
    arena_free(&listing.scratch);
    if (status == TENON_ERROR_UNSUPPORTED)
        print_quoted(report, tenon_last_error());
    else
        must(status);
}

// ---- Launches ----

static const Variant *member_variant(const Launch *launch, int member) {
    return launch->variant ? launch->variant : banded_variant(launch->banded, member);
}

static const char *describe_target(Report *report, const Chain *chain, const Launch *launch,
                                   const Machine *machine) {
    const Gpu *gpu = launch_variant(launch)->gpu;
    const char *target = gpu ? gpu->name : machine->name;
    for (int i = 0; i < chain->count; i++)
        target = member_variant(launch, i)->interpreted ? "interpreted" : target;
    return gpu ? arena_print(&report->arena, "cuda:%d, %s%s", gpu->index, target,
                             launch_variant(launch)->cuda.multiplication ? " with cuBLASLt" : "")
               : target;
}

// To the partitioner, whatever outlives a region is a result.
static const char *reason_text(const Report *report, Reason reason) {
    bool goes_on = reason == REASON_RESULT && report->region->exit != EXIT_RETURN;
    return goes_on ? "is needed after fusion stops" : REASONS[reason];
}

// Returns the bytes of traffic that the chain saves by not storing them all.
static double print_stores(Report *report, const PrimGraph *g, const Chain *chain,
                           const Launch *launch, const Group *group) {
    double saved = 0;
    EACH (const Store, store, group->stores) {
        const PrimNode *node = prim_node(g, store->owner);
        const char *kind = node_of(report, node->origin)->kind;
        double elements = store->value == store->owner ? (double)node->count : (double)group->count;
        const char *bytes = bytes_text(report, elements * dtype_size(node->dtype));
        if (!chain_passes(chain, store->owner)) {
            text_print(&report->text, "    stores %s from %s, which %s\n", bytes, kind,
                       reason_text(report, store->reason));
            continue;
        }
        text_print(&report->text, "    passes %s from %s on in bands of %" PRId64 " rows\n", bytes,
                   kind, banded_height(launch->banded));
        saved += 2 * bytes_of(node);
    }
    return saved;
}

void report_launch(Report *report, const Partition *partition, const Chain *chain,
                   const Kernel *const *kernels, const Launch *launch, const Machine *machine) {
    Text *text = &report->text;
    int64_t count = chain->kernels[chain->count - 1]->group->count;
    size_t start = text->length;
    text_print(text, "kernel %d: %s, over %" PRId64 " element%s, %s%s\n", ++report->kernels,
               launch->label.name, count, count == 1 ? "" : "s",
               describe_target(report, chain, launch, machine),
               kernels[0] == chain->kernels[0]->kernel ? "" : ", widened");
    EACH (const int, step, launch->label.steps)
        text_print(text, "    %s\n", describe(report, *step));
    double saved = 0;
    for (int i = 0; i < chain->count; i++)
        saved +=
            print_stores(report, partition->indices.g, chain, launch, chain->kernels[i]->group) +
            claim_savings(report, partition->indices.g, chain->kernels[i]);
    report->bytes_saved += saved;
    if (saved > 0)
        text_print(text, "    saves %s of memory traffic\n", bytes_text(report, saved));
    for (int i = 0; i < chain->count && report->detail & TENON_DETAIL_KERNELS; i++)
        print_kernel_ir(report, kernels[i]);
    for (int i = 0; i < chain->count && report->detail & TENON_DETAIL_CODE; i++)
        if (!member_variant(launch, i)->interpreted)
            EACH (const Blueprint, blueprint, member_variant(launch, i)->blueprints)
                print_routine(report, blueprint);
    if (report->picture)
        picture_launch(report->picture, chain,
                       arena_print(&report->arena, "kernel %d, %" PRId64 " element%s",
                                   report->kernels, count, count == 1 ? "" : "s"),
                       launch->label.steps, text_string(text) + start);
}

// ---- Regions, and the whole ----

void report_begin(Report *report) {
    const tenon_detail known = TENON_DETAIL_KERNELS | TENON_DETAIL_CODE | TENON_DETAIL_PICTURE;
    if (report->detail & ~known)
        fail(TENON_ERROR_INVALID, "%u is not made of TENON_DETAIL flags", report->detail);
    report->text.arena = &report->arena;
    if (report->detail & TENON_DETAIL_PICTURE)
        report->picture = picture_create(&report->arena, report->program);
}

void report_redo(Report *report) {
    text_print(&report->text, "a value is too large for Winograd's form, or not finite, so that "
                              "region is done again without it\n");
}

void report_region(Report *report, const Region *region, const Partition *partition) {
    report->region = region;
    report->saves_nothing = find_stored_values(&report->arena, partition);
    if (report->picture)
        picture_region(report->picture, region, partition);
}

// Regions run one after another, and share one slab.
void report_memory(Report *report, const MemoryPlan *memory, Constants constants) {
    report->slab_bytes = max_int(report->slab_bytes, memory->slab_bytes);
    report->peak_bytes = max_int(report->peak_bytes, memory->peak_bytes);
    for (int i = 0; i < constants.count; i++) {
        const Constant *constant = constants.items[i];
        int *seen = table_place(&report->arena, &report->counted, &constant->number,
                                sizeof constant->number);
        report->constant_bytes += *seen == NONE ? (double)constant->bytes : 0;
        *seen = 0;
    }
}

void report_exit(Report *report, const Region *region) {
    bool is_hosted = region->exit == EXIT_HOST && !region->builder.builtin.run;
    size_t start = report->text.length;
    report->host_operators += is_hosted;
    if (is_hosted)
        text_print(&report->text, "host: %s: %s\n", describe(report, region->end), region->reason);
    else if (region->exit != EXIT_RETURN && node_of(report, region->end))
        text_print(&report->text, "fusion stops before %s: %s\n", describe(report, region->end),
                   region->reason);
    if (report->picture)
        picture_exit(report->picture, text_string(&report->text) + start);
}

char *report_finish(Report *report) {
    size_t start = report->text.length;
    if (report->slab_bytes)
        text_print(&report->text,
                   "slab: %" PRId64 " bytes, of which at most %" PRId64 " are in use at once\n",
                   report->slab_bytes, report->peak_bytes);
    if (report->constant_bytes > 0)
        text_print(&report->text, "folded and packed once: %s\n",
                   bytes_text(report, report->constant_bytes));
    text_print(&report->text, "%d kernel%s, %d host operator%s, %s of memory traffic saved\n",
               report->kernels, report->kernels == 1 ? "" : "s", report->host_operators,
               report->host_operators == 1 ? "" : "s", bytes_text(report, report->bytes_saved));
    const char *totals = text_string(&report->text) + start;
    return text_export(report->picture ? picture_finish(report->picture, totals) : &report->text);
}
