#include "target/nest.h"

// ---- Tiles ----

static int64_t extent_in_launch(const NestAxis *axis, const Argument *arguments) {
    return axis->argument == NONE ? axis->extent : arguments[axis->argument].scalar.i64;
}

void tile_begin(Tile *tile, const Nest *nest, const Argument *arguments, const Queue *queue) {
    tile->nest = nest;
    tile->arguments = arguments;
    tile->queue = queue;
    for (int axis = 0; axis < nest->axes.count; axis++) {
        tile->extents[axis] = extent_in_launch(&nest->axes.items[axis], arguments);
        tile_move(tile, axis, 0);
    }
    tile->inner_points = 1;
    EACH (const int, axis, nest->inner)
        tile->inner_points *= tile->extents[*axis];
    tile->inner_done = 0;
    tile->is_fresh = true;
}

bool tile_advance(Tile *tile, IntArray axes) {
    for (int i = axes.count - 1; i >= 0; i--) {
        int axis = axes.items[i];
        int64_t next = tile->box.start[axis] + tile->box.length[axis];
        bool goes_on = next < tile->extents[axis];
        tile_move(tile, axis, goes_on ? next : 0);
        if (goes_on)
            return true;
    }
    return false;
}

// From the first tile to the one with this number.
static void skip_tiles(Tile *tile, int64_t number) {
    for (int i = tile->nest->outer.count - 1; number; i--) {
        int axis = tile->nest->outer.items[i];
        int64_t block = tile->nest->axes.items[axis].block;
        int64_t blocks = divide_up(tile->extents[axis], block);
        tile_move(tile, axis, number % blocks * block);
        number /= blocks;
    }
}

// ---- Steps ----

// The tile's rows, along the axes of a step's own kernel.
static void find_rows(const Tile *tile, const NestStep *step, Box *box) {
    int64_t row = 0;
    EACH (const int, axis, tile->nest->outer)
        row = row * tile->extents[*axis] + tile->box.start[*axis];
    const Kernel *k = step->slice.whole;
    for (int axis = 0; axis < k->axis_count; axis++) {
        int64_t rows = step->row_steps[axis];
        int64_t extent =
            kernel_slot_value(k, tile->arguments + step->first_argument, k->extents[axis]);
        box->start[axis] = rows ? row / rows % extent : 0;
        box->length[axis] = rows ? 1 : extent;
        if (rows == 1)
            box->length[axis] = tile_points(tile, tile->nest->outer);
    }
}

Status tile_run_slice(const Tile *tile, const NestStep *step, char *locals) {
    Box rows;
    if (step->row_steps)
        find_rows(tile, step, &rows);
    Argument arguments[step->slice.supplies.count];
    slice_arguments(&step->slice, tile->arguments + step->first_argument,
                    step->row_steps ? &rows : &tile->box, locals, arguments);
    Queue queue = *tile->queue;
    queue.scratch = step->code->scratch_bytes ? queue.scratch + tile->nest->local_bytes : NULL;
    return code_run(step->code, arguments, &queue);
}

static Status run_steps(Tile *tile, NestSteps steps) {
    EACH (const NestStep, step, steps) {
        Status status = TENON_OK;
        if (step->run)
            step->run(tile, step->state);
        else
            status = tile_run_slice(tile, step, tile->queue->scratch + step->locals_at);
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

static Status run_tile(Tile *tile) {
    const Nest *nest = tile->nest;
    tile->inner_done = 0;
    do {
        Status status = run_steps(tile, nest->chunk_steps);
        if (status != TENON_OK)
            return status;
        tile->inner_done += tile_points(tile, nest->inner);
        tile->is_fresh = false;
    } while (tile_advance(tile, nest->inner));
    return run_steps(tile, nest->tile_steps);
}

// ---- As code ----

static Workload measure(const Code *code, const Argument *arguments) {
    Workload workload = {1, code->nest->cycles};
    EACH (const int, number, code->nest->outer) {
        const NestAxis *axis = &code->nest->axes.items[*number];
        workload.tasks *= divide_up(extent_in_launch(axis, arguments), axis->block);
    }
    return workload;
}

static Status run(const Code *code, const Argument *arguments, int64_t first, int64_t last,
                  const Queue *queue) {
    Tile tile;
    tile_begin(&tile, code->nest, arguments, queue);
    skip_tiles(&tile, first);
    for (int64_t task = first; task < last; task++) {
        Status status = run_tile(&tile);
        if (status != TENON_OK || !tile_advance(&tile, code->nest->outer))
            return status;
    }
    return TENON_OK;
}

static const CodeKind NEST = {measure, .run = run};

Nest *nest_like(Arena *arena, const Kernel *k, const int64_t *block, int64_t alignment) {
    Nest *nest = NEW(arena, Nest, 1);
    nest->alignment = alignment;
    for (int axis = 0; axis < k->axis_count; axis++) {
        int slot = k->extents[axis];
        int argument = kernel_is_pinned(k, slot) ? NONE : kernel_slot_argument(k, slot);
        PUSH(arena, nest->axes, (NestAxis){kernel_extent(k, axis), argument, block[axis]});
    }
    return nest;
}

size_t nest_add_local(Nest *nest, int64_t bytes) {
    size_t start = nest->local_bytes;
    nest->local_bytes += (size_t)round_up(bytes, nest->alignment);
    return start;
}

static size_t most_scratch(NestSteps steps, size_t most) {
    EACH (const NestStep, step, steps)
        if (step->code && step->code->scratch_bytes > most)
            most = step->code->scratch_bytes;
    return most;
}

Code *nest_code(Arena *arena, const Nest *nest) {
    size_t own_bytes = most_scratch(nest->chunk_steps, most_scratch(nest->tile_steps, 0));
    Code code = {&NEST, .nest = nest, .scratch_bytes = nest->local_bytes + own_bytes};
    return arena_copy(arena, &code, sizeof code);
}

// ---- Questions ----

// A slice gets a frozen buffer of its whole kernel unmoved, as an argument of its own.
static const Packer *step_packer(const NestStep *step, int argument) {
    for (int own = 0; own < step->slice.supplies.count; own++) {
        Supply supply = step->slice.supplies.items[own];
        if (supply.kind == SUPPLY_BOX &&
            step->first_argument + step->slice.whole->accesses.items[supply.index].buffer ==
                argument)
            return code_packer(step->code, own);
    }
    return NULL;
}

const Packer *code_packer(const Code *code, int argument) {
    if (code->packer && code->packer->argument == argument)
        return code->packer;
    if (code->nest)
        EACH (const NestStep, step, code->nest->tile_steps)
            if (step_packer(step, argument))
                return step_packer(step, argument);
    return NULL;
}

bool code_uses_interpreter(const Code *code) {
    if (code->nest)
        EACH (const NestStep, step, code->nest->tile_steps)
            if (step->code && code_uses_interpreter(step->code))
                return true;
    return code->is_interpreted;
}
