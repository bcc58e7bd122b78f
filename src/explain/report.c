// The text of `explain`: each launch with its operators, what fusing them saves, and why it ends.
// It runs the call, and reads the draft behind each plan that the call meets.
#include "compile/schedule.h"
#include "explain/picture.h"
#include "run/strategy.h"

#include <inttypes.h>
#include <string.h>

typedef struct Report {
    tenon_instance *instance;
    const Program *program;
    tenon_detail detail;
    Arena arena;
    Text text;
    Picture *picture; // if one is wanted
    char *exported;

    // What has been met already.
    Table plans; // a loop meets the same ones again
    Table constants;
    Table blueprints;

    // The totals.
    int routines;
    int kernels;
    int host_operators;
    double bytes_saved;
    int64_t slab_bytes;
    int64_t peak_bytes;
    double constant_bytes;

    // The region being described.
    int step;
    const Plan *plan;
    Arena draft_arena;
    const Draft *draft;
    const Widened *widened;
    bool *saves_nothing; // for each of its primitives: it is stored, or has been counted
} Report;

static const Node *node_of(const Report *report, int step) {
    return report->program->steps.items[step].node;
}

static const char *describe(Report *report, int step) {
    return node_describe(&report->arena, report->program->graph, node_of(report, step));
}

static const char *bytes_text(Report *report, double bytes) {
    static const char *const UNITS[] = {"bytes", "KiB", "MiB", "GiB"};
    int unit = 0;
    while (bytes >= 10 * 1024 && unit < COUNT_OF(UNITS) - 1) {
        bytes /= 1024;
        unit++;
    }
    return arena_print(&report->arena, "%.0f %s", bytes, UNITS[unit]);
}

// ---- What fusion saves ----

// Marks the values for which fusion can claim no saving: those that are stored, and pointwise work
// on them within the same operator. If `linear` stores its product, for example, nothing is saved
// when the next kernel adds the bias.
static bool *find_stored_values(Arena *arena, const Partition *partition) {
    const PrimGraph *g = partition->indices.g;
    bool *is_stored = NEW(arena, bool, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        const PrimNode *node = prim_node(g, prim);
        bool is_pointwise = node->kind == PRIM_APPLY || node->kind == PRIM_VIEW;
        is_stored[prim] = partition->buffer[prim] != NONE;
        if (!is_pointwise)
            continue;
        for (int i = 0; i < node->operand_count; i++) {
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
            bytes += 2 * (double)node_bytes(value);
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
        for (const char *end = at + strcspn(at, "\n"); at < end; at++)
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
    int *number = table_place(&report->arena, &report->blueprints, key.bytes, key.length);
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

static const char *describe_target(Report *report, const Scheduled *first, bool is_interpreted) {
    const char *machine = is_interpreted ? "interpreted" : first->machine->name;
    if (first->device == TENON_CPU)
        return machine;
    const char *library =
        is_interpreted || first->refusal ? NULL : first->forms.usual.code->library;
    return arena_print(&report->arena, "%s, %s%s%s", device_name(&report->arena, first->device),
                       machine, library ? " with " : "", library ? library : "");
}

// To the partitioner, whatever outlives a region is a result.
static const char *describe_reason(const Report *report, Reason reason) {
    bool goes_on = reason == REASON_RESULT && report->draft->region->exit != EXIT_RETURN;
    return goes_on ? "is needed after fusion stops" : reason_text(reason);
}

static void print_stores(Report *report, const Chain *chain, const Group *group) {
    EACH (const Store, store, group->stores) {
        const PrimNode *node = prim_node(report->draft->g, store->owner);
        double elements = store->value == store->owner ? (double)node->count : (double)group->count;
        if (!chain_passes(chain, store->owner))
            text_print(&report->text, "    stores %s from %s, which %s\n",
                       bytes_text(report, elements * dtype_size(node->dtype)),
                       node_of(report, node->origin)->kind, describe_reason(report, store->reason));
    }
}

// Returns the bytes of traffic that the chain saves by not storing them.
static double print_passed(Report *report, const Chain *chain, int64_t band_rows) {
    double saved = 0;
    EACH (const Prim, passed, chain->passed) {
        const PrimNode *node = prim_node(report->draft->g, *passed);
        text_print(&report->text, "    passes %s from %s on in bands of %" PRId64 " row%s\n",
                   bytes_text(report, (double)node_bytes(node)),
                   node_of(report, node->origin)->kind, band_rows, band_rows == 1 ? "" : "s");
        saved += 2 * (double)node_bytes(node);
    }
    return saved;
}

static void print_savings(Report *report, const Chain *chain, int64_t band_rows) {
    double saved = print_passed(report, chain, band_rows);
    EACH (const Member, member, chain->members) {
        print_stores(report, chain, member->lowered->group);
        saved += claim_savings(report, report->draft->g, member->lowered);
    }
    report->bytes_saved += saved;
    if (saved > 0)
        text_print(&report->text, "    saves %s of memory traffic\n", bytes_text(report, saved));
}

static void print_routines(Report *report, const Scheduled *scheduled) {
    Blueprints blueprints = forms_blueprints(&report->draft_arena, &scheduled->forms);
    EACH (const Blueprint, blueprint, blueprints)
        print_routine(report, blueprint);
}

static const Kernel *widened_kernel(const Report *report, const Member *member) {
    return report->widened[member->number].kernel;
}

static void describe_launch(Report *report, int number, const ScheduledLaunch *scheduled) {
    const Chain *chain = &report->draft->launches.items[number];
    const Label *label = &report->draft->labels[number];
    const Member *first = chain->members.items;
    // The plan has other launches only if another thread has changed a value that the trace read.
    bool is_interpreted = number < report->plan->launches.count &&
                          report->plan->launches.items[number].is_interpreted;
    int64_t count = chain_last(chain)->group->count;
    const char *elements =
        arena_print(&report->arena, "%" PRId64 " element%s", count, count == 1 ? "" : "s");
    Text *text = &report->text;
    size_t start = text->length;
    text_print(text, "kernel %d: %s, over %s, %s%s\n", ++report->kernels, label->name, elements,
               describe_target(report, scheduled->kernels.items[0], is_interpreted),
               widened_kernel(report, first) == first->lowered->kernel ? "" : ", widened");
    EACH (const int, step, label->steps)
        text_print(text, "    %s\n", describe(report, *step));
    print_savings(report, chain, scheduled->band_rows);
    if (report->detail & TENON_DETAIL_KERNELS)
        EACH (const Member, member, chain->members)
            print_kernel_ir(report, widened_kernel(report, member));
    if (report->detail & TENON_DETAIL_CODE && !is_interpreted)
        for (int i = 0; i < scheduled->kernels.count; i++)
            print_routines(report, scheduled->kernels.items[i]);
    if (report->picture)
        picture_launch(report->picture, chain,
                       arena_print(&report->arena, "kernel %d, %s", report->kernels, elements),
                       label->steps, text_string(text) + start);
}

// ---- Regions ----

// Regions run one after another, and share one slab.
static void count_memory(Report *report) {
    EACH (const Slab, slab, report->draft->memory.slabs) {
        report->slab_bytes = max_int(report->slab_bytes, slab->bytes);
        report->peak_bytes = max_int(report->peak_bytes, slab->peak_bytes);
    }
    for (int i = 0; i < report->plan->constants.count; i++) {
        const Constant *constant = report->plan->constants.items[i];
        int *seen = table_place(&report->arena, &report->constants, &constant->number,
                                sizeof constant->number);
        report->constant_bytes += *seen == NONE ? (double)constant->bytes : 0;
        *seen = 0;
    }
}

static void describe_exit(Report *report) {
    const Region *region = report->draft->region;
    bool is_hosted = region->exit == EXIT_HOST;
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

static void describe_region(void *context) {
    Report *report = context;
    Arena *arena = &report->draft_arena;
    const Plan *plan = report->plan;
    const Widening *widening = widening_of_plan(
        arena, (RegionCall){report->instance, report->step, plan->inputs_overlap}, plan);
    const Draft *draft = report->draft = widening->draft;
    report->widened = widening->kernels;
    report->saves_nothing = find_stored_values(arena, draft->partition);
    Scheduler scheduler = {arena, arena, plan->machine, plan->cache_bytes,
                           .interpret = report->instance->model->main->options.interpret};

    if (plan->is_redo)
        text_print(&report->text,
                   "a value is too large for Winograd's form, or not finite, so that "
                   "region is done again without it\n");
    if (report->picture)
        picture_region(report->picture, draft->region, draft->partition);
    for (int i = 0; i < draft->launches.count; i++) {
        ScheduledLaunch scheduled = schedule_launch(&scheduler, draft, report->widened, i);
        describe_launch(report, i, &scheduled);
    }
    count_memory(report);
    describe_exit(report);
    arena_free(arena);
}

static void meet_plan(void *context, tenon_instance *instance, int step, const Plan *plan) {
    Report *report = context;
    int *seen = table_place(&report->arena, &report->plans, &plan->serial, sizeof plan->serial);
    if (*seen != NONE)
        return;
    *seen = report->step = step;
    report->plan = plan;
    must(shared_attempt(instance->model->main->shared, describe_region, report));
}

// ---- The whole ----

static void print_totals(Report *report) {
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
}

static void explain(void *context) {
    Report *report = context;
    const tenon_detail known = TENON_DETAIL_KERNELS | TENON_DETAIL_CODE | TENON_DETAIL_PICTURE;
    if (report->detail & ~known)
        fail(TENON_ERROR_INVALID, "%u is not made of TENON_DETAIL flags", report->detail);
    if (report->detail & TENON_DETAIL_PICTURE)
        report->picture = picture_create(&report->arena, report->program);
    must(instance_call(report->instance,
                       &(Inspector){NULL, meet_plan, report, .leaves_results = true}));
    size_t start = report->text.length;
    print_totals(report);
    const char *totals = text_string(&report->text) + start;
    report->exported =
        text_export(report->picture ? picture_finish(report->picture, totals) : &report->text);
}

tenon_status tenon_instance_explain(tenon_instance *instance, tenon_detail detail, char **text) {
    NOT_NULL(instance, text);
    Report report = {instance, instance->model->program, .detail = detail};
    report.text.arena = &report.arena;
    Status status = attempt(explain, &report);
    arena_free(&report.draft_arena);
    arena_free(&report.arena);
    *text = report.exported;
    return status;
}
