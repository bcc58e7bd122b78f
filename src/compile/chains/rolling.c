// A rolling chain as a nest. Each step is a slice of a kernel, for a stretch of its rows.
#include "compile/chains/rolling.h"

#include "compile/chains/bands.h"

#include <string.h>

// The most that any band needs. A thread's first band needs the most, and any may be one's first.
typedef struct Needed {
    int64_t *rows;     // by member
    bool *is_uneven;   // by member: some band has another number of rows
    int64_t *elements; // by window
} Needed;

static Needed go_through_bands(Arena *arena, const Cutting *cutting) {
    const Rolling *r = &cutting->rolling;
    int count = r->rollers.count;
    Needed most = {NEW(arena, int64_t, count), NEW(arena, bool, count),
                   NEW(arena, int64_t, r->windows.count)};
    Stretch *rows = NEW(arena, Stretch, count);
    Stretch *read = NEW(arena, Stretch, r->windows.count);
    Stretch *reached = NEW(arena, Stretch, r->windows.count);
    int64_t *ends = NEW(arena, int64_t, r->windows.count);
    for (int64_t band = 0; band < cutting->bands; band++) {
        memset(rows, 0, (size_t)count * sizeof *rows);
        rows[count - 1] = band_rows(cutting, band);
        rolling_plan_band(r, rows, read, reached);
        for (int i = 0; i < count; i++) {
            int64_t length = rows[i].end - rows[i].start;
            most.is_uneven[i] |= (band && length != most.rows[i]) || rows[i].start != band * length;
            most.rows[i] = max_int(most.rows[i], length);
        }
        for (int i = 0; i < r->windows.count; i++) {
            ends[i] = max_int(ends[i], reached[i].end);
            most.elements[i] = max_int(most.elements[i], ends[i] - reached[i].start);
        }
    }
    return most;
}

static Slice slice_for_rows(const Scheduler *s, const Kernel *k, const Roller *roller, int64_t rows,
                            bool is_uneven) {
    int64_t block[MAX_AXES];
    SliceRequest request = {.outer = k->outer, .block = block, .given = NONE, .wanted = NONE};
    for (int axis = 0; axis < k->axis_count; axis++) {
        PUSH(s->arena, request.axes, axis);
        block[axis] = kernel_extent(k, axis);
        request.varying_blocks |= kernel_is_pinned(k, k->extents[axis]) ? 0 : AXIS_BIT(axis);
    }
    for (int i = 0; i < roller->cut_count; i++) {
        int axis = roller->cut_axes[i];
        bool is_innermost = i == roller->cut_count - 1;
        block[axis] = is_innermost ? min_int(max_int(rows, 1), block[axis]) : 1;
        request.ragged |= is_innermost && is_uneven && block[axis] > 1 ? AXIS_BIT(axis) : 0;
    }
    return kernel_slice(s->arena, s->kept, k, &request);
}

static void add_roller(Banding *b, Rolling *r, const Roller *roller, const Needed *most) {
    Scheduler *s = b->scheduler;
    int number = r->rollers.count;
    const Member *member = &b->chain->members.items[number];
    const Kernel *k = banded_kernel(b, number);
    Roller kept = *roller;
    kept.k = kernel_create_like(s->kept, roller->k);
    kept.footprints.items = arena_copy(s->kept, roller->footprints.items,
                                       (size_t)roller->footprints.count * sizeof(Footprint));
    PUSH(s->kept, r->rollers, kept);
    EACH (const Footprint, f, roller->footprints)
        if (f->writes)
            r->windows.items[f->window].last_writer = number;
    for (int buffer = 0; buffer < member->lowered->buffers.count; buffer++) {
        Binding binding = member->lowered->buffers.items[buffer];
        int window = chain_passed_index(b->chain, binding.prim);
        if (window != NONE)
            PUSH(s->kept, r->windows.items[window].arguments,
                 (WindowArgument){r->argument_count + buffer, binding.offset});
    }
    NestStep step = {slice_for_rows(s, k, roller, most->rows[number], most->is_uneven[number]),
                     .first_argument = r->argument_count};
    add_scheduled_step(b, ON_REQUEST, step, arena_print(s->arena, "%d", number));
    r->argument_count += kernel_argument_count(k);
}

void add_rolling_steps(Banding *b) {
    Scheduler *s = b->scheduler;
    Cutting cutting = best_cutting(s->arena, b->g, b->chain, s->cache_bytes);
    Needed most = go_through_bands(s->arena, &cutting);
    Rolling *r = NEW(s->kept, Rolling, 1);
    for (int i = 0; i < b->chain->passed.count; i++) {
        Window window = cutting.rolling.windows.items[i];
        window.at = nest_add_local(b->nest, most.elements[i] * dtype_size(window.dtype));
        PUSH(s->kept, r->windows, window);
    }
    EACH (const Roller, roller, cutting.rolling.rollers)
        add_roller(b, r, roller, &most);
    r->arguments_at = nest_add_local(b->nest, r->argument_count * (int64_t)sizeof(Argument));
    r->stretches_at = nest_add_local(b->nest, (r->rollers.count + 4 * r->windows.count) *
                                                  (int64_t)sizeof(Stretch));

    const Roller *last = &r->rollers.items[r->rollers.count - 1];
    for (int i = 0; i < last->cut_count; i++) {
        PUSH(s->kept, b->nest->axes,
             (NestAxis){{last->extents[i], NONE}, i == last->cut_count - 1 ? cutting.height : 1});
        PUSH(s->kept, b->nest->outer, i);
    }
    PUSH(s->kept, b->nest->steps[EACH_CHUNK], (NestStep){.run = rolling_run_band, .state = r});
    b->height = cutting.height;
}
