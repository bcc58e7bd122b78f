// Each kernel of a chain is sliced to one band of rows, and the slices take turns.
#include "compile/chains/bands.h"

#include "compile/chains/rolling.h"
#include "os/pages.h"

// A band should stay in the second-level cache, with room for what streams through. But however
// long its rows are, it needs enough to repay packing the products' other factors again.
enum { BAND_EIGHTHS = 3, FEWEST_BAND_ROWS = 96, MASKED_BAND_BYTES = 128 << 10 };

void choose_bands(Banding *b, int64_t row_bytes, bool is_masked) {
    Arena *kept = b->scheduler->kept;
    const Chain *chain = b->chain;
    int64_t bytes = b->scheduler->cache_bytes * BAND_EIGHTHS / 8;
    // A band does the work of all the keys that any of its rows sees, so a mask wants it low.
    bytes = is_masked ? min_int(bytes, MASKED_BAND_BYTES) : bytes;
    b->height = even_side(chain->matrix_rows, max_int(FEWEST_BAND_ROWS, bytes / row_bytes), 1);
    PUSH(kept, b->nest->axes, (NestAxis){{chain->rows / chain->matrix_rows, NONE}, 1});
    PUSH(kept, b->nest->axes, (NestAxis){{chain->matrix_rows, NONE}, b->height});
    for (int axis = 0; axis < b->nest->axes.count; axis++)
        PUSH(kept, b->nest->outer, axis);
}

BandKernel band_kernel(const Banding *b, int member) {
    const Member *own = &b->chain->members.items[member];
    BandKernel kernel = {own, banded_kernel(b, member), .chunk_axis = NONE};
    EACH (const Binding, binding, own->lowered->buffers) {
        int passed = chain_passed_index(b->chain, binding->prim);
        PUSH(b->scheduler->arena, kernel.local_at, passed == NONE ? NONE : b->passed_at[passed]);
    }
    return kernel;
}

static Slice slice_for_band(const Banding *b, const BandKernel *kernel) {
    Arena *arena = b->scheduler->arena;
    const Kernel *k = kernel->k;
    int64_t block[MAX_AXES];
    SliceRequest request = {.outer = k->outer,
                            .block = block,
                            .given = NONE,
                            .wanted = NONE,
                            .local_at = kernel->local_at.items,
                            .whole_in_locals = kernel->whole_in_locals,
                            .added_buffers =
                                k->buffers.count - kernel->member->lowered->buffers.count};
    for (int axis = 0; axis < k->axis_count; axis++) {
        bool is_pinned = kernel_is_pinned(k, k->extents[axis]);
        if (!(kernel->unused & AXIS_BIT(axis)))
            PUSH(arena, request.axes, axis);
        if (kernel->member->row_steps[axis] == 1) { // the band runs along it
            block[axis] = b->height;
            request.ragged |= b->chain->matrix_rows % b->height ? AXIS_BIT(axis) : 0;
            request.varying_blocks |= k->is_widened ? AXIS_BIT(axis) : 0;
        } else if (kernel->member->row_steps[axis]) { // it counts matrices
            block[axis] = 1;
        } else if (axis == kernel->chunk_axis) {
            int64_t chunk = b->nest->axes.items[b->nest->inner.items[0]].block;
            block[axis] = is_pinned ? min_int(chunk, kernel_extent(k, axis)) : chunk;
            request.ragged |= kernel->is_ragged ? AXIS_BIT(axis) : 0;
        } else { // it lies within a row
            block[axis] = kernel_extent(k, axis);
            request.varying_blocks |= is_pinned ? 0 : AXIS_BIT(axis);
        }
    }
    return kernel_slice(arena, b->scheduler->kept, k, &request);
}

void add_scheduled_step(Banding *b, int list, NestStep step, const char *role) {
    Scheduler *s = b->scheduler;
    const char *name = role ? arena_print(s->arena, "%s_%s", b->name, role) : b->name;
    Scheduled *scheduled = schedule_on(s, launch_device(b->chain), step.slice.kernel, name);
    step.code = scheduled->code;
    PUSH(s->arena, b->launch->kernels, scheduled);
    PUSH(s->kept, b->nest->steps[list], step);
}

void add_band_step(Banding *b, int list, const BandKernel *kernel) {
    Scheduler *s = b->scheduler;
    const Member *member = kernel->member;
    const Kernel *whole = b->widened[member->number].kernel;
    NestStep step = {.slice = slice_for_band(b, kernel)};
    for (int axis = 0; axis < whole->axis_count; axis++) {
        StepAxis own = {member->row_steps[axis] ? FOLLOWS_TILES : TAKEN_WHOLE,
                        member->row_steps[axis], extent_of_axis(whole, axis)};
        PUSH(s->kept, step.axes,
             axis == kernel->chunk_axis ? (StepAxis){FOLLOWS_CHUNKS, 1, own.extent} : own);
    }
    for (const Member *earlier = b->chain->members.items; earlier < member; earlier++)
        step.first_argument += kernel_argument_count(b->widened[earlier->number].kernel);
    add_scheduled_step(b, list, step, kernel->role);
}

static int64_t row_bytes(const Banding *b, Prim passed) {
    return node_bytes(prim_node(b->g, passed)) / b->chain->rows;
}

static void add_whole_row_steps(Banding *b) {
    int64_t longest = 1;
    EACH (const Prim, passed, b->chain->passed)
        longest = max_int(longest, row_bytes(b, *passed));
    choose_bands(b, longest, false);
    for (int i = 0; i < b->chain->passed.count; i++)
        b->passed_at[i] =
            (int64_t)nest_add_local(b->nest, b->height * row_bytes(b, b->chain->passed.items[i]));
    for (int i = 0; i < b->chain->members.count; i++) {
        BandKernel kernel = band_kernel(b, i);
        add_band_step(b, AFTER_CHUNKS, &kernel);
    }
}

void schedule_chain(Scheduler *s, const Draft *draft, const Widened *widened, int number,
                    ScheduledLaunch *launch) {
    const Chain *chain = &draft->launches.items[number];
    Banding b = {s,
                 draft->g,
                 chain,
                 widened,
                 draft->labels[number].name,
                 launch,
                 NEW(s->kept, Nest, 1),
                 .passed_at = NEW(s->arena, int64_t, chain->passed.count)};
    b.nest->alignment = TENSOR_ALIGNMENT;
    switch (chain->kind) {
    case CHAIN_OF_ROWS: add_whole_row_steps(&b); break;
    case CHAIN_ATTENTION: add_attention_steps(&b); break;
    case CHAIN_GRADIENT: add_gradient_steps(&b); break;
    case CHAIN_ROLLING: add_rolling_steps(&b); break;
    }
    EACH (const Member, member, chain->members)
        b.nest->cycles += kernel_cycles(member->lowered->kernel);
    launch->code = nest_code(s->kept, b.nest);
    launch->band_rows = b.height;
}
