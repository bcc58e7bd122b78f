// A draft and its schedule as text, for TENON_DUMP. Group n becomes kernel n.
#include "compile/schedule.h"
#include "target/nest.h"

#include <inttypes.h>
#include <string.h>

// What is stored, what the guards decide on, and the numbers among the live-outs.
static PrimListing listing_of(Arena *arena, const Draft *draft) {
    IntArray wanted = {0};
    EACH (const Prim, root, draft->region->roots)
        PUSH(arena, wanted, *root);
    EACH (const Prim, decision, draft->region->builder.decisions)
        PUSH(arena, wanted, *decision);
    EACH (const LiveOut, live_out, draft->region->live_outs.list)
        if (live_out->kind == LIVE_OUT_NUMBER)
            PUSH(arena, wanted, live_out->prim);
    return prim_listing(arena, draft->g, wanted);
}

void draft_print_primitives(const Draft *draft, Text *text) {
    prim_graph_print(draft->g, listing_of(text->arena, draft), text);
}

// The prologue's come last.
static int count_groups(const Draft *draft) {
    return draft->kernels.count + draft->partition->prologue.count;
}

static Lowered lowered_group(Arena *arena, const Draft *draft, int number) {
    return number < draft->kernels.count
               ? draft->kernels.items[number]
               : draft_prologue_kernel(arena, draft, number - draft->kernels.count);
}

void draft_print_groups(const Draft *draft, Text *text) {
    PrimListing listing = listing_of(text->arena, draft);
    for (int i = 0; i < count_groups(draft); i++) {
        Lowered lowered = lowered_group(text->arena, draft, i);
        text_print(text, "group %d: ", i);
        group_print(&lowered, listing, text);
    }
}

void draft_print_kernels(const Draft *draft, Text *text) {
    for (int i = 0; i < count_groups(draft); i++) {
        text_print(text, "%skernel %d:\n", i ? "\n" : "", i);
        kernel_print(lowered_group(text->arena, draft, i).kernel, text);
    }
}

static void print_placement(Placement placement, Text *text) {
    switch (placement.kind) {
    case IN_SOURCE: text_print(text, "source %d", placement.index); break;
    case IN_LIVE_OUT: text_print(text, "live-out %d", placement.index); break;
    case IN_SLAB: text_print(text, "the slab at %" PRId64, placement.offset); break;
    case IN_CONSTANT: text_print(text, "a constant"); break;
    case IN_FLAG: text_print(text, "a flag"); break;
    case IN_BAND: text_print(text, "the band"); break;
    }
}

static void print_arguments(const Draft *draft, const Member *member, const int *numbers,
                            Text *text) {
    const Lowered *lowered = member->lowered;
    text_print(text, "    kernel %d\n", member->number);
    for (int i = 0; i < lowered->buffers.count; i++) {
        Binding binding = lowered->buffers.items[i];
        text_print(text, "        b%d is %%%d", i, numbers[binding.prim]);
        if (binding.offset)
            text_print(text, " from element %" PRId64, binding.offset);
        text_print(text, ", in ");
        print_placement(draft->memory.placements[binding.prim], text);
        text_print(text, "\n");
    }
    for (int i = 0; i < lowered->scalars.count; i++)
        text_print(text, "        s%d is %%%d\n", i, numbers[lowered->scalars.items[i]]);
}

void draft_print_launches(const Draft *draft, Text *text) {
    PrimListing listing = listing_of(text->arena, draft);
    for (int i = 0; i < draft->launches.count; i++) {
        const Chain *chain = &draft->launches.items[i];
        text_print(text, "launch %d: %s", i, draft->labels[i].name);
        if (chain->kind == CHAIN_ROLLING)
            text_print(text, ", in rolling bands");
        else if (chain->members.count > 1)
            text_print(text, ", in bands of its %" PRId64 " rows", chain->rows);
        text_print(text, "\n");
        EACH (const Member, member, chain->members)
            print_arguments(draft, member, listing.numbers, text);
    }
    EACH (const Slab, slab, draft->memory.slabs)
        text_print(text, "slab on %s: %" PRId64 " bytes\n", device_name(text->arena, slab->device),
                   slab->bytes);
}

// ---- Schedules ----

static void print_nest_axes(const Nest *nest, const char *title, IntArray axes, Text *text) {
    for (int i = 0; i < axes.count; i++) {
        const NestAxis *axis = &nest->axes.items[axes.items[i]];
        text_print(text, "%s %" PRId64 " of %" PRId64, i ? " by" : title, axis->block,
                   axis->extent.most);
    }
}

static void print_nest(const char *subject, const Code *code, Text *text) {
    text_print(text, "    %s is a nest", subject);
    print_nest_axes(code->nest, ", in tiles of", code->nest->outer, text);
    print_nest_axes(code->nest, ", and chunks of", code->nest->inner, text);
    text_print(text, ", with %zu bytes of locals%s\n", code->nest->local_bytes,
               code->packers.count ? ", and a factor packed once" : "");
}

static void print_routine(const Blueprint *blueprint, Text *text) {
    Text lines = {.arena = text->arena};
    blueprint->generator->describe(blueprint, &lines);
    text_print(text, "    %s\n", blueprint->name);
    for (const char *line = text_string(&lines); *line; line = strchr(line, '\n') + 1)
        text_print(text, "        %.*s\n", (int)strcspn(line, "\n"), line);
}

void launch_print_schedule(const ScheduledLaunch *launch, int number, Text *text) {
    text_print(text, "launch %d:\n", number);
    if (launch->kernels.count > 1)
        print_nest("the chain", launch->code, text);
    for (int i = 0; i < launch->kernels.count; i++) {
        const Forms *forms = &launch->kernels.items[i]->forms;
        const Form *best = forms->faster.code ? &forms->faster : &forms->usual;
        if (!best->code)
            text_print(text, "    the interpreter\n");
        else if (best->code->nest)
            print_nest("a product", best->code, text);
        EACH (const Need, need, best->needs)
            if (need->blueprint.generator)
                print_routine(&need->blueprint, text);
    }
}
