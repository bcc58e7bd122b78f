// A launch of one kernel is scheduled by its target. For a chain, each kernel is first sliced to
// one band of rows (kernel/slice.h), and the slices become the steps of a nest.
#include "compile/schedule.h"

#include "base/log.h"
#include "kernel/slice.h"
#include "os/pages.h"
#include "target/nest.h"

// ---- Kernels ----

typedef struct Asking {
    Scheduled *scheduled;
    Scheduling scheduling;
} Asking;

static void ask_target(void *context) {
    Asking *a = context;
    a->scheduled->forms =
        target_of(a->scheduled->device)->schedule(&a->scheduling, a->scheduled->kernel);
}

static void find_forms(const Scheduler *s, Scheduled *scheduled, const char *name) {
    Asking asking = {scheduled, {s->arena, s->kept, scheduled->machine, .name = name}};
    Status status = attempt(ask_target, &asking);
    if (status == TENON_ERROR_UNSUPPORTED) {
        scheduled->refusal = arena_print(s->arena, "%s", tenon_last_error());
        return;
    }
    must(status);
    // A nest sets scratch memory aside before it is known which form will run.
    const Code *usual = scheduled->forms.usual.code;
    const Code *faster = scheduled->forms.faster.code;
    bool needs_more = faster && faster->scratch_bytes > usual->scratch_bytes;
    scheduled->code->scratch_bytes = needs_more ? faster->scratch_bytes : usual->scratch_bytes;
}

// Equal kernels are scheduled once. The identity alone cannot tell that they are equal: it leaves
// out the values of passed slots, on which a Code's blocks and offsets depend.
Scheduled *schedule_on(Scheduler *s, Device device, const Kernel *kernel, const char *name) {
    Text key = {.arena = s->arena};
    kernel_identity(kernel, &key);
    uint32_t identity = hash_bytes(key.bytes, key.length);
    text_append(&key, (int[]){(int)kernel->ragged, device}, sizeof(int[2]));
    EACH (const Slot, slot, kernel->slots)
        text_append(&key, &slot->value, slot->pinned ? 0 : sizeof slot->value);
    int *place = table_place(s->arena, &s->places, key.bytes, key.length);
    if (*place == NONE) {
        Scheduled *scheduled = NEW(s->arena, Scheduled, 1);
        *scheduled = (Scheduled){kernel, device, s->cpu, identity, .code = NEW(s->kept, Code, 1)};
        must(target_of(device)->open(device, &scheduled->machine));
        if (!s->interpret)
            find_forms(s, scheduled, name);
        PUSH(s->arena, s->kernels, scheduled);
        *place = s->kernels.count - 1;
    }
    return s->kernels.items[*place];
}

// ---- Chains ----

// A chain as a nest. Its axes are the chain's matrices, and the rows of one; a tile is a band.
typedef struct Banding {
    Scheduler *scheduler;
    const Chain *chain;
    int64_t height;
    int64_t *passed_at; // where each of the chain's passed buffers lies among the locals
} Banding;

static int64_t row_bytes(const PrimGraph *g, const Chain *chain, Prim passed) {
    return node_bytes(prim_node(g, passed)) / chain->rows;
}

static int64_t band_height(const PrimGraph *g, const Chain *chain) {
    const Traits *traits = target_traits(launch_device(chain));
    int64_t longest = 1;
    EACH (const Prim, passed, chain->passed)
        longest = max_int(longest, row_bytes(g, chain, *passed));
    return even_side(chain->matrix_rows,
                     max_int(traits->fewest_band_rows, traits->band_bytes / longest), 1);
}

static const int64_t *locals_of(const Banding *b, const Lowered *lowered) {
    int64_t *local_at = NEW(b->scheduler->arena, int64_t, lowered->buffers.count);
    for (int buffer = 0; buffer < lowered->buffers.count; buffer++) {
        local_at[buffer] = NONE;
        for (int i = 0; i < b->chain->passed.count; i++)
            if (lowered->buffers.items[buffer].prim == b->chain->passed.items[i])
                local_at[buffer] = b->passed_at[i];
    }
    return local_at;
}

static Slice slice_for_band(const Banding *b, const Member *member, const Kernel *k) {
    Arena *arena = b->scheduler->arena;
    int64_t block[MAX_AXES];
    SliceRequest request = {.outer = k->outer,
                            .block = block,
                            .given = NONE,
                            .wanted = NONE,
                            .local_at = locals_of(b, member->lowered)};
    for (int axis = 0; axis < k->axis_count; axis++) {
        PUSH(arena, request.axes, axis);
        if (member->row_steps[axis] == 1) { // the band runs along it
            block[axis] = b->height;
            request.ragged |= b->chain->matrix_rows % b->height ? AXIS_BIT(axis) : 0;
            request.varying_blocks |= k->is_widened ? AXIS_BIT(axis) : 0;
        } else if (member->row_steps[axis]) { // it counts matrices
            block[axis] = 1;
        } else { // it lies within a row
            block[axis] = kernel_extent(k, axis);
            request.varying_blocks |= kernel_is_pinned(k, k->extents[axis]) ? 0 : AXIS_BIT(axis);
        }
    }
    return kernel_slice(arena, b->scheduler->kept, k, &request);
}

static Nest *nest_of_bands(const Banding *b, const PrimGraph *g) {
    Arena *kept = b->scheduler->kept;
    const Chain *chain = b->chain;
    Nest *nest = NEW(kept, Nest, 1);
    nest->alignment = TENSOR_ALIGNMENT;
    PUSH(kept, nest->axes, (NestAxis){{chain->rows / chain->matrix_rows, NONE}, 1});
    PUSH(kept, nest->axes, (NestAxis){{chain->matrix_rows, NONE}, b->height});
    for (int axis = 0; axis < nest->axes.count; axis++)
        PUSH(kept, nest->outer, axis);
    for (int i = 0; i < chain->passed.count; i++)
        b->passed_at[i] =
            (int64_t)nest_add_local(nest, b->height * row_bytes(g, chain, chain->passed.items[i]));
    return nest;
}

static NestStep step_for_band(const Banding *b, const Member *member, const Kernel *k) {
    NestStep step = {.slice = slice_for_band(b, member, k)};
    for (int axis = 0; axis < k->axis_count; axis++)
        PUSH(b->scheduler->kept, step.axes,
             (StepAxis){member->row_steps[axis] ? FOLLOWS_TILES : TAKEN_WHOLE,
                        member->row_steps[axis], extent_of_axis(k, axis)});
    return step;
}

static void schedule_chain(Scheduler *s, const Draft *draft, const Widened *widened, int number,
                           ScheduledLaunch *launch) {
    const Chain *chain = &draft->launches.items[number];
    Banding b = {s, chain, band_height(draft->g, chain),
                 NEW(s->arena, int64_t, chain->passed.count)};
    Nest *nest = nest_of_bands(&b, draft->g);
    int64_t bands = chain->rows / chain->matrix_rows * divide_up(chain->matrix_rows, b.height);
    int first_argument = 0;
    for (int i = 0; i < chain->members.count; i++) {
        const Kernel *k = widened[chain->members.items[i].number].kernel;
        NestStep step = step_for_band(&b, &chain->members.items[i], k);
        const Kernel *sliced = step.slice.kernel;
        launch->members[i] =
            schedule_on(s, launch_device(chain), sliced, draft->labels[number].name);
        step.code = launch->members[i]->code;
        step.first_argument = first_argument;
        PUSH(s->kept, nest->steps[AFTER_CHUNKS], step);
        first_argument += kernel_argument_count(k);
        nest->cycles += (double)bands * (double)kernel_points(sliced, sliced->outer);
    }
    launch->code = nest_code(s->kept, nest);
    launch->band_rows = b.height;
}

ScheduledLaunch schedule_launch(Scheduler *s, const Draft *draft, const Widened *widened,
                                int number) {
    const Chain *chain = &draft->launches.items[number];
    ScheduledLaunch launch = {.member_count = chain->members.count,
                              .members = NEW(s->arena, Scheduled *, chain->members.count)};
    if (chain->members.count > 1) {
        schedule_chain(s, draft, widened, number, &launch);
    } else {
        launch.members[0] =
            schedule_on(s, launch_device(chain), widened[chain->members.items[0].number].kernel,
                        draft->labels[number].name);
        launch.code = launch.members[0]->code;
    }
    if (dump_wanted("schedule")) {
        Text text = {.arena = s->arena};
        launch_print_schedule(&launch, number, &text);
        dump(s->arena, "schedule", text_string(&text));
    }
    return launch;
}
