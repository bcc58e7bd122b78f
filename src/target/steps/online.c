// Blending is plain C. It has one multiplication for each few hundred of the products', and so is
// not worth compiling.
#include "target/steps/online.h"

#include <math.h>
#include <string.h>

// ---- Rows of either dtype ----

typedef float Floats __attribute__((vector_size(16), may_alias));
enum { LANES = sizeof(Floats) / sizeof(float) };

static double get(const Online *o, const char *array, int64_t i) {
    return o->dtype == TENON_FLOAT32 ? ((const float *)array)[i] : ((const double *)array)[i];
}

static void set(const Online *o, char *array, int64_t i, double value) {
    if (o->dtype == TENON_FLOAT32)
        ((float *)array)[i] = (float)value;
    else
        ((double *)array)[i] = value;
}

static char *result_of(const Online *o, const Tile *tile, const Attended *which, int64_t row) {
    return tile->locals + which->results_at + row * o->pitch * dtype_size(o->dtype);
}

// How many of a result's elements make whole vectors.
static int64_t in_vectors(const Online *o) {
    return o->dtype == TENON_FLOAT32 ? o->width - o->width % LANES : 0;
}

static bool is_finite(const Online *o, const char *result) {
    Floats zeros = {0};
    int64_t vectors = in_vectors(o) / LANES;
    for (int64_t i = 0; i < vectors; i++)
        zeros += ((const Floats *)result)[i] * 0;
    double zero = (zeros[0] + zeros[1]) + (zeros[2] + zeros[3]);
    for (int64_t i = vectors * LANES; i < o->width; i++)
        zero += get(o, result, i) * 0;
    return zero == 0;
}

static void blend(const Online *o, char *into, const char *first, double first_share,
                  const char *second, double second_share) {
    int64_t vectors = in_vectors(o) / LANES;
    for (int64_t i = 0; i < vectors; i++)
        ((Floats *)into)[i] = ((const Floats *)first)[i] * (float)first_share +
                              ((const Floats *)second)[i] * (float)second_share;
    for (int64_t i = vectors * LANES; i < o->width; i++)
        set(o, into, i, get(o, first, i) * first_share + get(o, second, i) * second_share);
}

// ---- Chunks ----

typedef struct Row {
    double peak;
    double total;
    double scale;
    char *result;
} Row;

static inline Row row_of(const Online *o, const Tile *tile, const Attended *which, int64_t row) {
    return (Row){get(o, tile->locals + which->peaks_at, row),
                 get(o, tile->locals + which->totals_at, row),
                 get(o, tile->locals + which->scales_at, row), result_of(o, tile, which, row)};
}

// A row that saw nothing on one side takes nothing from it, whatever its result there is.
static void join_row(const Online *o, const Tile *tile, const Attended *into, int64_t row) {
    Row low = row_of(o, tile, &o->earlier, row);
    Row high = row_of(o, tile, &o->chunk, row);
    if (high.total == 0 || (low.total != 0 && low.peak > high.peak)) {
        Row swapped = low;
        low = high;
        high = swapped;
    }
    char *result = result_of(o, tile, into, row);
    if (low.total == 0) {
        memmove(result, high.result, (size_t)(o->width * dtype_size(o->dtype)));
    } else {
        double gap = low.peak - high.peak;
        low.total *= o->dtype == TENON_FLOAT32 ? expf((float)gap) : exp(gap);
        double share = 1 / (low.total + high.total);
        blend(o, result, low.result, low.scale * low.total * share, high.result,
              high.scale * high.total * share);
        high = (Row){high.peak, low.total + high.total, .scale = 1};
    }
    set(o, tile->locals + into->peaks_at, row, high.peak);
    set(o, tile->locals + into->totals_at, row, high.total);
    set(o, tile->locals + into->scales_at, row, high.scale);
}

// Which of the two places hold something.
typedef struct Progress {
    bool has_chunk;
    bool has_earlier;
} Progress;

// This is put off until the place is needed, so a band with one chunk never blends or copies.
static void move_chunk_to_earlier(const Online *o, const Tile *tile, Progress *progress) {
    int64_t rows = tile_points(tile, tile->nest->outer);
    if (progress->has_earlier)
        for (int64_t row = 0; row < rows; row++)
            join_row(o, tile, &o->earlier, row);
    else
        memcpy(tile->locals + o->earlier.peaks_at, tile->locals + o->chunk.peaks_at,
               (size_t)(result_of(o, tile, &o->chunk, rows) - tile->locals) - o->chunk.peaks_at);
    progress->has_chunk = false;
    progress->has_earlier = true;
}

// A weight of zero times a value that is not finite is NaN. This says whether that may have
// happened.
static bool may_be_spoilt(const Online *o, const Tile *tile, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        if (get(o, tile->locals + o->chunk.totals_at, row) > 0 &&
            !is_finite(o, result_of(o, tile, &o->chunk, row)))
            return true;
    return false;
}

// A spoilt chunk is halved until each such value is a chunk of its own, which reaches only the rows
// that see it.
static Status attend(const Online *o, Tile *tile, Stretch keys, Progress *progress) {
    if (progress->has_chunk)
        move_chunk_to_earlier(o, tile, progress);
    for (int step = 0; step < CHUNK_STEPS; step++) {
        Status status = keys_run_step(tile, step, keys);
        if (status != TENON_OK)
            return status;
    }
    int64_t rows = tile_points(tile, tile->nest->outer);
    int64_t middle = (keys.start + keys.end) / 2;
    if (o->mask.step != NONE && middle > keys.start && may_be_spoilt(o, tile, rows)) {
        Status status = attend(o, tile, (Stretch){keys.start, middle}, progress);
        return status == TENON_OK ? attend(o, tile, (Stretch){middle, keys.end}, progress) : status;
    }
    progress->has_chunk = true;
    return TENON_OK;
}

static void see_nothing(const Online *o, const Tile *tile, int64_t row) {
    set(o, tile->locals + o->chunk.peaks_at, row, -INFINITY);
    set(o, tile->locals + o->chunk.totals_at, row, o->is_safe ? 0 : NAN);
    set(o, tile->locals + o->chunk.scales_at, row, o->is_safe ? 0 : NAN);
    memset(result_of(o, tile, &o->chunk, row), 0, (size_t)(o->width * dtype_size(o->dtype)));
}

Status online_softmax(Tile *tile, const void *state) {
    const Online *o = state;
    Progress progress = {0};
    for (KeyWalk walk = {.rest = {0, tile->inner_points}}; walk.rest.start < walk.rest.end;) {
        Stretch keys;
        Status status = keys_next(&walk, tile, o->mask, &keys);
        if (status == TENON_OK && keys.start < keys.end)
            status = attend(o, tile, keys, &progress);
        if (status != TENON_OK)
            return status;
    }
    int64_t rows = tile_points(tile, tile->nest->outer);
    for (int64_t row = 0; row < rows; row++) {
        if (progress.has_earlier)
            join_row(o, tile, &o->chunk, row);
        if (!progress.has_chunk || get(o, tile->locals + o->chunk.totals_at, row) == 0)
            see_nothing(o, tile, row);
    }
    return TENON_OK;
}
