// These loops are plain C. They move a copy of the nest's Tile from band to band, and run the steps
// ON_REQUEST on it.
#include "target/steps/gradient.h"

#include <string.h>

static void clear(const Tile *tile, const Totals *totals) {
    memset(tile->locals + totals->start, 0, totals->end - totals->start);
}

static Status finish(Tile *tile, const Totals *totals, Stretch keys) {
    Status status = TENON_OK;
    EACH (const int, step, totals->epilogues)
        status = status == TENON_OK ? keys_run_step(tile, *step, keys) : status;
    return status;
}

static Status run_band(const Gradient *g, Tile *tile) {
    KeyWalk walk = {.rest = {0, tile->inner_points}};
    clear(tile, &g->by_query);
    while (walk.rest.start < walk.rest.end) {
        Stretch keys;
        Status status = keys_next(&walk, tile, g->mask, &keys);
        for (int step = 0; step < g->step_count; step++)
            if (status == TENON_OK && keys.start < keys.end)
                status = keys_run_step(tile, step, keys);
        if (status != TENON_OK)
            return status;
    }
    return finish(tile, &g->by_query, (Stretch){0, 1});
}

Status gradient_of_matrix(Tile *tile, const void *state) {
    const Gradient *g = state;
    int axis = tile->nest->outer.items[1];
    int64_t rows = tile->extents[axis];
    int64_t chunk = keys_in_chunk(tile);
    Tile band = *tile;
    clear(tile, &g->by_key);
    for (int64_t row = 0; row < rows; row += g->height) {
        band.outer_done = tile->outer_done + row;
        band.box.length[axis] = min_int(g->height, rows - row);
        Status status = run_band(g, &band);
        if (status != TENON_OK)
            return status;
    }
    band.outer_done = tile->outer_done;
    for (int64_t key = 0; key < tile->inner_points; key += chunk) {
        Status status =
            finish(&band, &g->by_key, (Stretch){key, min_int(key + chunk, tile->inner_points)});
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}
