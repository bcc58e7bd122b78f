#include "runtime/banded.h"

#include "base/threads/tasks.h"
#include "kernel/slice.h"
#include "os/pages.h"
#include "runtime/stats.h"

#include <stdatomic.h>

enum {
    BAND_BYTES = 128 << 10,
    // However long the rows are, a band has enough to repay packing the products' other factors.
    FEWEST_ROWS = 96
};

typedef struct Member {
    Slice slice;
    const Variant *variant;
    int first_argument;
    int64_t row_steps[MAX_AXES];
} Member;

struct Banded {
    int count;
    Member members[MAX_CHAIN];
    int64_t run;
    int64_t height;
    int64_t tasks;
    double task_cycles;
    // Scratch memory holds what is passed, then a slice's arguments, then the slice's own.
    int64_t arguments_at;
    int64_t own_at;
    int64_t own_bytes;
};

// ---- Preparing ----

static int64_t row_bytes(const PrimGraph *g, const Chain *chain, int passed) {
    const PrimNode *node = prim_node(g, chain->passed[passed]);
    return node->count / chain->rows * dtype_size(node->dtype);
}

static Slice slice_member(Arena *scratch, Arena *kept, const Banded *banded, const Chain *chain,
                          int member, const Kernel *k, const int64_t *passed_at) {
    const Lowered *lowered = chain->kernels[member];
    int64_t block[MAX_AXES];
    int64_t *local_at = NEW(scratch, int64_t, k->buffers.count);
    SliceRequest request = {
        .outer = k->outer, .block = block, .given = NONE, .wanted = NONE, .local_at = local_at};
    for (int axis = 0; axis < k->axis_count; axis++) {
        int64_t step = chain->row_steps[member][axis];
        PUSH(scratch, request.axes, axis);
        block[axis] = !step ? kernel_extent(k, axis) : step == 1 ? banded->height : 1;
        request.ragged |= step == 1 && banded->run % banded->height ? AXIS_BIT(axis) : 0;
        bool varies = step ? step == 1 : !kernel_is_pinned(k, k->extents[axis]);
        request.varying_blocks |= k->is_widened && varies ? AXIS_BIT(axis) : 0;
    }
    for (int buffer = 0; buffer < k->buffers.count; buffer++) {
        local_at[buffer] = NONE;
        for (int i = 0; i + 1 < chain->count; i++)
            if (lowered->buffers.items[buffer].prim == chain->passed[i])
                local_at[buffer] = passed_at[i];
    }
    Slice slice = kernel_slice(scratch, kept, k, &request);
    slice.whole = kernel_create_like(kept, k);
    return slice;
}

const Banded *banded_create(Variants *variants, const PrimGraph *g, const Chain *chain,
                            const Kernel *const *kernels, const char *name) {
    Arena *kept = variants->supplier.kept;
    Banded *banded = NEW(kept, Banded, 1);
    int64_t most = max_int(FEWEST_ROWS, BAND_BYTES / row_bytes(g, chain, 0));
    *banded = (Banded){chain->count, .run = chain->run, .height = even_side(chain->run, most, 1)};
    banded->tasks = chain->rows / chain->run * divide_up(chain->run, banded->height);
    int64_t passed_at[MAX_CHAIN] = {0};
    for (int i = 0; i + 1 < chain->count; i++)
        passed_at[i + 1] =
            passed_at[i] + round_up(banded->height * row_bytes(g, chain, i), TENSOR_ALIGNMENT);
    banded->arguments_at = passed_at[chain->count - 1];

    for (int i = 0, first_argument = 0; i < chain->count; i++) {
        Member *member = &banded->members[i];
        member->slice =
            slice_member(variants->supplier.arena, kept, banded, chain, i, kernels[i], passed_at);
        member->variant = variant_for(variants, NULL, member->slice.kernel, name);
        member->first_argument = first_argument;
        for (int axis = 0; axis < MAX_AXES; axis++)
            member->row_steps[axis] = chain->row_steps[i][axis];
        first_argument += kernel_argument_count(member->slice.whole);
        int64_t argument_bytes = member->slice.supplies.count * (int64_t)sizeof(Argument);
        banded->own_at = max_int(banded->own_at,
                                 banded->arguments_at + round_up(argument_bytes, TENSOR_ALIGNMENT));
        banded->own_bytes =
            max_int(banded->own_bytes, (int64_t)member->variant->code.scratch_bytes);
        banded->task_cycles +=
            (double)kernel_points(member->slice.kernel, member->slice.kernel->outer);
    }
    return banded;
}

const Variant *banded_variant(const Banded *banded, int member) {
    return banded->members[member].variant;
}

static bool is_interpreted(const Banded *banded) {
    for (int i = 0; i < banded->count; i++)
        if (banded->members[i].variant->interpreted)
            return true;
    return false;
}

int64_t banded_height(const Banded *banded) {
    return banded->height;
}

// ---- Running ----

typedef struct Work {
    const Banded *banded;
    const Argument *arguments;
    atomic_bool *has_failed;
} Work;

static Status run_member(const Work *work, const Member *member, int64_t row, int64_t height,
                         char *scratch) {
    const Kernel *k = member->slice.whole;
    Box box;
    for (int axis = 0; axis < k->axis_count; axis++) {
        int64_t step = member->row_steps[axis];
        box.start[axis] = step ? row / step % kernel_extent(k, axis) : 0;
        box.length[axis] = step == 1 ? height : step ? 1 : kernel_extent(k, axis);
    }
    Argument *arguments = (Argument *)(scratch + work->banded->arguments_at);
    slice_arguments(&member->slice, work->arguments + member->first_argument, &box, scratch,
                    arguments);
    return variant_run(member->variant, arguments, scratch + work->banded->own_at);
}

static void run_bands(int64_t first, int64_t last, char *scratch, const void *context) {
    const Work *work = context;
    const Banded *banded = work->banded;
    int64_t per_run = divide_up(banded->run, banded->height);
    for (int64_t band = first; band < last; band++) {
        int64_t within = band % per_run * banded->height;
        int64_t height = min_int(banded->height, banded->run - within);
        for (int i = 0; i < banded->count; i++)
            if (run_member(work, &banded->members[i], band / per_run * banded->run + within, height,
                           scratch) != TENON_OK)
                *work->has_failed = true;
    }
}

// Only the interpreter can fail, and only for want of memory. Its message may be another thread's.
Status banded_launch(const Banded *banded, const Argument *arguments) {
    atomic_bool has_failed = false;
    Status status =
        share_tasks(&(Tasks){run_bands, &(Work){banded, arguments, &has_failed}, banded->tasks,
                             banded->task_cycles, (size_t)(banded->own_at + banded->own_bytes)});
    if (is_interpreted(banded))
        stat_add(STAT_INTERPRETED_LAUNCHES, 1);
    return has_failed ? set_error(TENON_ERROR_MEMORY, "the interpreter ran out of memory") : status;
}
