// Each band is first planned backwards, from the rows that the last kernel must make to those that
// the first must. The windows are then moved, and the kernels run forwards.
#include "target/steps/windows.h"

#include "os/pages.h"
#include "target/limits.h"

#include <string.h>

// ---- Planning a band ----

// How far the footprint of a row is from that of the first.
static int64_t distance_of(const Roller *roller, const Footprint *f, int64_t row) {
    int64_t distance = 0;
    for (int i = roller->cut_count - 1; i >= 0; i--) {
        distance += row % roller->extents[i] * f->strides[i];
        row /= roller->extents[i];
    }
    return distance;
}

// How many rows are at most this far from the first.
static int64_t rows_within(const Roller *roller, const Footprint *f, int64_t distance) {
    int64_t last = 0;
    if (distance < 0)
        return 0;
    for (int i = 0; i < roller->cut_count; i++) {
        int64_t digit = min_int(distance / f->strides[i], roller->extents[i] - 1);
        distance -= digit * f->strides[i];
        last = last * roller->extents[i] + digit;
    }
    return last + 1;
}

// Those that write anything that is to be read, less those that are `done`.
static Stretch rows_needed(const Roller *roller, const Stretch *read, int64_t done) {
    Stretch rows = {roller->rows, 0};
    EACH (const Footprint, f, roller->footprints)
        if (f->writes)
            stretch_include(
                &rows, (Stretch){rows_within(roller, f, read[f->window].start - f->first.end),
                                 rows_within(roller, f, read[f->window].end - 1 - f->first.start)});
    rows.start = max_int(rows.start, done);
    rows.end = max_int(rows.end, rows.start);
    return rows;
}

// A reader that has nothing to do in this band will still want its next row later.
void rolling_plan_band(const Rolling *r, Stretch *rows, Stretch *read, Stretch *reached) {
    for (int i = 0; i < r->windows.count; i++)
        read[i] = reached[i] = (Stretch){r->windows.items[i].count, 0};
    for (int i = r->rollers.count - 1; i >= 0; i--) {
        const Roller *roller = &r->rollers.items[i];
        if (i < r->rollers.count - 1)
            rows[i] = rows_needed(roller, read, rows[i].end);
        bool is_idle = rows[i].start == rows[i].end;
        EACH (const Footprint, f, roller->footprints) {
            if (is_idle && (f->writes || rows[i].start == roller->rows))
                continue;
            Stretch elements = {f->first.start + distance_of(roller, f, rows[i].start),
                                is_idle ? 0
                                        : f->first.end + distance_of(roller, f, rows[i].end - 1)};
            // A load with a guard may seem to reach outside the buffer.
            elements = (Stretch){max_int(elements.start, 0),
                                 min_int(elements.end, r->windows.items[f->window].count)};
            stretch_include(&reached[f->window], elements);
            if (!f->writes)
                stretch_include(&read[f->window], elements);
        }
    }
    for (int i = 0; i < r->windows.count; i++)
        reached[i].start -=
            reached[i].start % (TENSOR_ALIGNMENT / dtype_size(r->windows.items[i].dtype));
}

// ---- Running it ----

static char *address_in(const Tile *tile, const Window *w, Stretch held, int64_t element) {
    return (char *)((uintptr_t)tile->locals + w->at +
                    (uintptr_t)((element - held.start) * dtype_size(w->dtype)));
}

// What the window holds already, and will still be read, moves to its new place.
static void move_window(const Tile *tile, const Window *w, Stretch *held, Stretch read,
                        Stretch reached, Argument *arguments) {
    if (read.start < held->end)
        memmove(address_in(tile, w, reached, read.start), address_in(tile, w, *held, read.start),
                (size_t)((held->end - read.start) * dtype_size(w->dtype)));
    *held = (Stretch){reached.start, max_int(reached.end, held->end)};
    EACH (const WindowArgument, own, w->arguments)
        arguments[own->argument].pointer = address_in(tile, w, *held, own->offset);
}

// A box cannot go past the end of the innermost cut axis, so this may take several.
static Status run_rows(Tile *tile, const Roller *roller, const NestStep *step, Stretch rows) {
    Status status = TENON_OK;
    for (int axis = 0; axis < roller->k->axis_count; axis++) {
        tile->box.start[axis] = 0;
        tile->box.length[axis] = kernel_extent(roller->k, axis);
    }
    while (rows.start < rows.end && status == TENON_OK) {
        int64_t rest = rows.start;
        int64_t count = rows.end - rows.start;
        for (int i = roller->cut_count - 1; i >= 0; i--) {
            int64_t start = rest % roller->extents[i];
            bool is_innermost = i == roller->cut_count - 1;
            count = is_innermost ? min_int(count, roller->extents[i] - start) : count;
            tile->box.start[roller->cut_axes[i]] = start;
            tile->box.length[roller->cut_axes[i]] = is_innermost ? count : 1;
            rest /= roller->extents[i];
        }
        status = tile_run_slice(tile, step, tile->locals);
        rows.start += count;
    }
    return status;
}

// Each element is checked once, when a band first reads it.
static Status check_limits(const Tile *tile, const Rolling *r, int writer, const Stretch *held,
                           const Stretch *read, Stretch *checked) {
    for (int i = 0; i < r->windows.count; i++) {
        const Window *w = &r->windows.items[i];
        int64_t start = max_int(read[i].start, checked[i].end);
        if (!w->limit || w->last_writer != writer || start >= read[i].end)
            continue;
        checked[i] = (Stretch){start, read[i].end};
        if (!limit_holds((Limit){w->dtype, read[i].end - start, w->limit},
                         address_in(tile, w, held[i], start)))
            return OUT_OF_RANGE;
    }
    return TENON_OK;
}

Status rolling_run_band(Tile *tile, const void *state) {
    const Rolling *r = state;
    Argument *arguments = (Argument *)(tile->locals + r->arguments_at);
    Stretch *rows = (Stretch *)(tile->locals + r->stretches_at);
    Stretch *held = rows + r->rollers.count;
    Stretch *checked = held + r->windows.count;
    Stretch *read = checked + r->windows.count;
    Stretch *reached = read + r->windows.count;
    if (tile->is_fresh) {
        memcpy(arguments, tile->arguments, (size_t)r->argument_count * sizeof *arguments);
        memset(rows, 0, (size_t)(read - rows) * sizeof *rows);
    }
    rows[r->rollers.count - 1] =
        (Stretch){tile->outer_done, tile->outer_done + tile_points(tile, tile->nest->outer)};
    rolling_plan_band(r, rows, read, reached);
    for (int i = 0; i < r->windows.count; i++)
        move_window(tile, &r->windows.items[i], &held[i], read[i], reached[i], arguments);

    Tile own = *tile;
    own.arguments = arguments;
    for (int i = 0; i < r->rollers.count; i++) {
        Status status =
            run_rows(&own, &r->rollers.items[i], &tile->nest->steps[ON_REQUEST].items[i], rows[i]);
        status = status == TENON_OK ? check_limits(tile, r, i, held, read, checked) : status;
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}
