// A tile is a few rows by a few vectors of sums, which stay in registers. Each step loads one
// element for each row and one row of the panels, and adds all their products to the sums.
//
// Panels hold weights as narrow as they came. They are widened, and if quantised decoded, between
// the load and the multiplication:
//
//     for each tile:
//         for each group of steps:              those with one zero point and one scale
//             for each run of steps:            its sums start from zero, and then join the total
//                 for each step
#include "target/cpu/product/microkernel.h"

#include "base/datum/layout.h"
#include "os/pages.h"
#include "target/cpu/llvm/memory.h"
#include "target/cpu/product/matrix.h"
#include "target/cpu/product/tiling.h"

typedef struct TileWriter {
    Writer *w;
    TileShape shape;
    const Dot *dot;
    const char *rows[TILE_ROWS];
    const char *panels[PARTS][MAX_TILE_VECTORS];
    const char *depth_offsets;
    Register prefetch_step;
    // The present group. By vector: what is taken from its stored codes, and what they are then
    // multiplied by; unnamed if nothing is.
    Register group;
    Register zeros[MAX_TILE_VECTORS];
    Register scales[MAX_TILE_VECTORS];
    // Variables on the stack, which LLVM turns into registers.
    const char *sums[TILE_ROWS][MAX_TILE_VECTORS + 1]; // the last is for counts_excess
    const char *prefetched;
} TileWriter;

static Register read_index(Writer *w, const char *array, Register position) {
    return write_load(w, location_at(array, TENON_INT64, SCALAR, position));
}

static Register linear(Writer *w, Register x, int64_t scale, int64_t offset) {
    return write_index(w, "add", write_index(w, "mul", x, index_of(w, scale)), index_of(w, offset));
}

static const char *advanced(Writer *w, const char *pointer, DType dtype, Register elements) {
    return write_named(w, "getelementptr %s, ptr %s, %s", type_text(w, dtype, SCALAR), pointer,
                       typed(w, elements));
}

static Register number(Writer *w, DType dtype, int value) {
    return constant_of(w, dtype, scalar_from_int(dtype, value));
}

static bool is_paired(const TileWriter *t) {
    return t->dot && t->dot->is_paired;
}

// A running sum, which a dot instruction keeps in a dtype of its own.
static Location sum_at(const TileWriter *t, int row, int vector) {
    DType dtype = t->dot ? t->dot->sums : (DType)t->shape.dtype;
    return location_at(t->sums[row][vector], dtype,
                       (1 + is_paired(t)) * t->w->machine->vector_bytes / dtype_size(dtype),
                       index_of(t->w, 0));
}

static DType row_dtype(const TileWriter *t) {
    return t->dot ? t->dot->rows : (DType)t->shape.dtype;
}

// What the columns are multiplied as.
static DType column_dtype(const TileWriter *t) {
    return t->dot ? t->dot->columns : (DType)t->shape.dtype;
}

static int step_bytes(const TileWriter *t) {
    int elements = t->shape.panel_vectors * t->shape.lanes * dot_depth(t->dot);
    return elements * dtype_size(t->shape.dtypes[CODES]) / (t->shape.nibbles ? 2 : 1);
}

static int panel_count(const TileWriter *t) {
    return (int)divide_up(t->shape.vectors, t->shape.panel_vectors);
}

// A tile with few rows does little with each panel, so its speed is that of memory. This gives the
// place to ask for in each panel of a part, a little after the byte `at`. Past a panel's end, that
// is in the panel which takes its place in the next strip.
static Register stream_ahead(const TileWriter *t, int part, Register at) {
    Writer *w = t->w;
    Register stride = index_argument(w, TILE_PANEL_STRIDES + part);
    Register ahead =
        write_index(w, "add", at, write_binary(w, OP_MIN, stride, index_of(w, STREAM_AHEAD_BYTES)));
    Register later = write_index(w, "add", ahead, linear(w, stride, panel_count(t) - 1, 0));
    return write_where(w, write_binary(w, OP_LT, ahead, stride), ahead, later);
}

// The lines that start between two distances from `ahead`.
static void fetch_streams(const TileWriter *t, int part, Register ahead, int64_t from, int64_t to) {
    from = round_up(from, TENSOR_ALIGNMENT);
    if (from >= to)
        return;
    for (int panel = 0; panel < panel_count(t); panel++)
        write_near_prefetch(
            t->w, advanced(t->w, t->panels[part][panel], TENON_UINT8, linear(t->w, ahead, 1, from)),
            to - from);
}

// ---- Decoding ----

// One vector's columns of a part, as they are stored. `share` vectors lie in the same bytes.
static Register load_part(const TileWriter *t, int part, Register step, int vector, int share) {
    int lanes = t->shape.lanes * (part == CODES ? dot_depth(t->dot) : 1);
    int stored = t->shape.panel_vectors / share;
    Register within =
        linear(t->w, step, (int64_t)stored * lanes, (int64_t)(vector / share % stored) * lanes);
    if (t->shape.is_in_place)
        within = write_index(t->w, "add",
                             write_index(t->w, "mul", step, index_argument(t->w, TILE_STEP_STRIDE)),
                             index_of(t->w, (int64_t)(vector % stored) * lanes));
    DType dtype = share > 1 ? TENON_UINT8 : (DType)t->shape.dtypes[part];
    return write_load(
        t->w, location_at(t->panels[part][vector / t->shape.panel_vectors], dtype, lanes, within));
}

static Register load_scales(const TileWriter *t, int vector) {
    return write_widened(t->w, t->shape.dtype, load_part(t, SCALES, t->group, vector, 1));
}

// Each lane `count` times over.
static Register repeated(Writer *w, Register x, int count) {
    int picks[MAX_LANES];
    for (int lane = 0; lane < x.lanes * count; lane++)
        picks[lane] = lane / count;
    return shuffle(w, x, x, picks, x.lanes * count);
}

// A signed nibble is stored 8 too high. In a wide tile it is cheaper to leave that in, and to sum
// what it adds to each row, as one more vector of columns that are all 8. Integers wrap, so the
// difference is right even if those sums overflow.
static bool counts_excess(const TileWriter *t) {
    return t->dot && t->shape.nibbles == NIBBLES_SIGNED && t->shape.dtypes[ZEROS] == NONE &&
           t->shape.vectors > 2 * t->shape.rows;
}

// Otherwise the zero point makes up for how a nibble is stored.
static void begin_group(TileWriter *t, Register group) {
    Writer *w = t->w;
    DType dtype = column_dtype(t);
    t->group = group;
    int excess = counts_excess(t) ? 0 : -nibbles_lowest(t->shape.nibbles);
    for (int part = ZEROS; part < PARTS; part++) {
        if (t->shape.dtypes[part] == NONE || !t->shape.streams)
            continue;
        int64_t bytes =
            (int64_t)t->shape.panel_vectors * t->shape.lanes * dtype_size(t->shape.dtypes[part]);
        fetch_streams(t, part, stream_ahead(t, part, linear(w, group, bytes, 0)), 0, bytes);
    }
    for (int vector = 0; vector < t->shape.vectors; vector++) {
        Register zero = excess ? number(w, dtype, excess) : (Register){0};
        if (t->shape.dtypes[ZEROS] != NONE) {
            Register own = write_widened(w, dtype, load_part(t, ZEROS, group, vector, 1));
            zero =
                repeated(w, excess ? write_binary(w, OP_ADD, own, zero) : own, dot_depth(t->dot));
        }
        t->zeros[vector] = zero;
        if (t->shape.dtypes[SCALES] != NONE && !t->dot)
            t->scales[vector] = load_scales(t, vector);
    }
}

static Register nibble_of(Writer *w, Register bytes, bool is_high) {
    return write_binary(w, is_high ? OP_SHR : OP_AND, bytes,
                        number(w, bytes.dtype, is_high ? 4 : 15));
}

// For floats the bytes are widened first, since x86 cannot shift bytes.
static Register load_nibbles(const TileWriter *t, Register step, int vector) {
    Writer *w = t->w;
    Register both = load_part(t, CODES, step, vector, 2);
    if (column_dtype(t) != TENON_INT8)
        both = write_cast(w, t->dot ? t->dot->columns : TENON_INT32, both);
    return nibble_of(w, both, vector % 2);
}

// A dot instruction multiplies the codes, and leaves the scales until its sums are done.
static Register load_columns(const TileWriter *t, Register step, int vector) {
    Writer *w = t->w;
    Register x =
        t->shape.nibbles ? load_nibbles(t, step, vector) : load_part(t, CODES, step, vector, 1);
    x = write_widened(w, column_dtype(t), x);
    if (t->zeros[vector].name)
        x = write_binary(w, OP_SUB, x, t->zeros[vector]);
    return t->scales[vector].name ? write_binary(w, OP_MUL, x, t->scales[vector]) : x;
}

// ---- The steps ----

static Register load_row(const TileWriter *t, int row, Register offset) {
    Writer *w = t->w;
    int points = t->dot ? dot_depth(t->dot) : SCALAR;
    Register x = write_load(w, location_at(t->rows[row], row_dtype(t), points, offset));
    if (!t->dot)
        return splat(w, x, t->shape.lanes);
    DType whole = is_paired(t) ? TENON_INT64 : TENON_INT32;
    Register word =
        write_value(w, whole, SCALAR, "bitcast %s to %s", typed(w, x), type_text(w, whole, SCALAR));
    return write_reinterpreted(w, t->dot->rows, splat(w, word, t->shape.lanes));
}

static Register depth_offset(const TileWriter *t, Register step) {
    return t->shape.is_dense ? linear(t->w, step, dot_depth(t->dot), 0)
                             : read_index(t->w, t->depth_offsets, step);
}

static Register multiply_add(const TileWriter *t, Register total, Register a, Register b) {
    Writer *w = t->w;
    if (t->dot && !is_paired(t))
        return write_dot(w, t->dot, total, a, b);
    return t->w->machine->has_fma && dtype_is_float(a.dtype)
               ? write_op(w, OP_FMA, a.dtype, (Register[]){a, b, total})
               : write_binary(w, OP_ADD, write_binary(w, OP_MUL, a, b), total);
}

// Registers are scarce. So the values of the tile's shorter side are loaded first and kept, and
// those of the longer side are loaded one at a time, each just before its multiply-adds.
static void write_step(const TileWriter *t, Register step) {
    Writer *w = t->w;
    TileShape shape = t->shape;
    Register offset = depth_offset(t, step);
    Register rows[TILE_ROWS] = {0};
    Register vectors[MAX_TILE_VECTORS] = {0};
    for (int i = 0; i < shape.rows * shape.vectors; i++) {
        int row = shape.rows < shape.vectors ? i % shape.rows : i / shape.vectors;
        int vector = shape.rows < shape.vectors ? i / shape.rows : i % shape.vectors;
        if (!vectors[vector].name)
            vectors[vector] = load_columns(t, step, vector);
        if (!rows[row].name)
            rows[row] = load_row(t, row, offset);
        Location sum = sum_at(t, row, vector);
        write_store(w, sum, multiply_add(t, write_load(w, sum), rows[row], vectors[vector]));
    }
    if (!counts_excess(t))
        return;
    Register excess =
        splat(w, number(w, column_dtype(t), -nibbles_lowest(shape.nibbles)), vectors[0].lanes);
    for (int row = 0; row < shape.rows; row++) {
        Location sum = sum_at(t, row, shape.vectors);
        write_store(w, sum, multiply_add(t, write_load(w, sum), rows[row], excess));
    }
}

// A wide tile gives up no outliers (outliers.h). It multiplies by each half of the row's bytes in
// turn. Those products are so small that a few steps of them can be added up in 16 bits.
static void write_steps_by_halves(const TileWriter *t, Register first, int count) {
    Writer *w = t->w;
    Register zeros = splat(w, number(w, TENON_INT16, 0), 2 * t->shape.lanes);
    for (int i = 0; i < t->shape.rows * t->shape.vectors; i++) {
        Register halves[] = {zeros, zeros};
        for (int done = 0; done < count; done++) {
            Register step = linear(w, first, 1, done);
            Register row = load_row(t, i / t->shape.vectors, depth_offset(t, step));
            Register columns = load_columns(t, step, i % t->shape.vectors);
            for (int half = 0; half < 2; half++)
                halves[half] = write_dot(w, dot_with_short_sums(), halves[half],
                                         nibble_of(w, row, half), columns);
        }
        Register high =
            write_binary(w, OP_SHL, write_int16_pair_sums(w, halves[1]), number(w, TENON_INT32, 4));
        Register both = write_binary(w, OP_ADD, write_int16_pair_sums(w, halves[0]), high);
        Location sum = sum_at(t, i / t->shape.vectors, i % t->shape.vectors);
        write_store(w, sum, write_binary(w, OP_ADD, write_load(w, sum), both));
    }
}

static void set_prefetched(const TileWriter *t, const char *pointer, Register bytes) {
    write_line(t->w, "store ptr %s, ptr %s",
               write_named(t->w, "getelementptr i8, ptr %s, %s", pointer, typed(t->w, bytes)),
               t->prefetched);
}

// Once in STEPS_AT_ONCE steps, this asks for as many lines as one step reads. So that many tiles
// together fetch a whole panel.
static void fetch_ahead(const TileWriter *t) {
    Writer *w = t->w;
    const char *next = write_named(w, "load ptr, ptr %s", t->prefetched);
    write_prefetch(w, next, step_bytes(t));
    set_prefetched(t, next, t->prefetch_step);
}

static void fetch_in_place(const TileWriter *t, Register step) {
    Writer *w = t->w;
    DType dtype = t->shape.dtypes[CODES];
    Register start = write_index(w, "mul", step, index_argument(w, TILE_STEP_STRIDE));
    write_prefetch(w, advanced(w, t->panels[CODES][0], dtype, start),
                   (int64_t)t->shape.vectors * t->shape.lanes * dtype_size(dtype));
}

// Each step asks for its own share of the streams. Many requests at once would wait for each other,
// and the arithmetic for them.
static void write_some_steps(const TileWriter *t, Register first, int count) {
    Writer *w = t->w;
    int64_t bytes = step_bytes(t);
    bool streams = count > 1 && t->shape.streams;
    Register ahead = streams ? stream_ahead(t, CODES, linear(w, first, bytes, 0)) : (Register){0};
    if (t->shape.streams && t->dot && t->dot->has_outliers) {
        fetch_streams(t, CODES, ahead, 0, streams ? count * bytes : 0);
        write_steps_by_halves(t, first, count);
        return;
    }
    for (int i = 0; i < count; i++) {
        if (streams)
            fetch_streams(t, CODES, ahead, i * bytes, (i + 1) * bytes);
        if (t->shape.is_in_place)
            fetch_in_place(t, linear(w, first, 1, i + STEPS_AHEAD));
        else if (count > 1 && i % STEPS_AT_ONCE == 0 && panel_count(t) == 1)
            fetch_ahead(t);
        write_step(t, linear(w, first, 1, i));
    }
}

static void write_steps(const TileWriter *t, Register start, Register end, int at_once) {
    Loop loop = begin_loop_if_any(t->w, start, end, at_once);
    write_some_steps(t, loop.counter, at_once);
    end_loop(t->w, loop);
}

// ---- A tile ----

// Only the first few tiles have anything to fetch. The others get a step of 0, and so ask for one
// line again and again, which costs less than a branch would.
static void begin_prefetch(TileWriter *t, Register tile) {
    Writer *w = t->w;
    Register fetches = write_binary(w, OP_LT, tile, index_argument(w, TILE_PREFETCH_TILES));
    Register start = write_index(w, "mul", write_where(w, fetches, tile, index_of(w, 0)),
                                 index_argument(w, TILE_PREFETCH_STRIDE));
    t->prefetch_step =
        write_where(w, fetches, index_argument(w, TILE_PREFETCH_STEP), index_of(w, 0));
    t->prefetched = write_alloca(w, TENON_INT64, 1);
    set_prefetched(t, pointer_argument(w, TILE_PREFETCH), start);
}

static void begin_tile(TileWriter *t, Register tile) {
    Writer *w = t->w;
    const char *factor = pointer_argument(w, TILE_ROW_FACTOR);
    const char *offsets = pointer_argument(w, TILE_ROW_OFFSETS);
    for (int row = 0; row < t->shape.rows; row++) {
        Register offset = read_index(w, offsets, linear(w, tile, t->shape.rows, row));
        t->rows[row] = advanced(w, factor, row_dtype(t), offset);
    }
    t->depth_offsets = pointer_argument(w, TILE_DEPTH_OFFSETS);
    for (int part = 0; part < PARTS; part++) {
        const char **panels = t->panels[part];
        panels[0] = pointer_argument(w, TILE_PANELS + part);
        for (int panel = 1; panel * t->shape.panel_vectors < t->shape.vectors; panel++)
            panels[panel] = advanced(w, panels[panel - 1], TENON_UINT8,
                                     index_argument(w, TILE_PANEL_STRIDES + part));
    }
}

static void clear_sums(TileWriter *t) {
    for (int row = 0; row < t->shape.rows; row++) {
        for (int vector = 0; vector < t->shape.vectors + counts_excess(t); vector++) {
            t->sums[row][vector] =
                write_alloca(t->w, t->shape.dtype, (int64_t)(1 + is_paired(t)) * t->shape.lanes);
            Location sum = sum_at(t, row, vector);
            write_store(t->w, sum, number(t->w, sum.dtype, 0));
        }
    }
}

// `earlier` is the total of the runs before, and unnamed for the first.
static Register new_total(const TileWriter *t, int row, int vector, Register earlier) {
    Writer *w = t->w;
    Register sum = write_load(w, sum_at(t, row, vector));
    if (counts_excess(t))
        sum = write_binary(w, OP_SUB, sum, write_load(w, sum_at(t, row, t->shape.vectors)));
    if (t->dot && sum.dtype == TENON_INT16)
        sum = write_int16_pair_sums(w, sum);
    if (is_paired(t))
        sum = write_float_pair_sums(w, sum);
    sum = write_cast(w, t->shape.dtype, sum);
    bool is_scaled = t->dot && t->shape.dtypes[SCALES] != NONE;
    Register scale = is_scaled ? load_scales(t, vector) : (Register){0};
    if (scale.name && earlier.name && t->w->machine->has_fma)
        return write_op(w, OP_FMA, sum.dtype, (Register[]){sum, scale, earlier});
    sum = scale.name ? write_binary(w, OP_MUL, sum, scale) : sum;
    return earlier.name ? write_binary(w, OP_ADD, earlier, sum) : sum;
}

static void store_sums(const TileWriter *t, Register tile, bool adds) {
    Writer *w = t->w;
    DType dtype = t->shape.dtype;
    Register stride = index_argument(w, TILE_SUM_STRIDE);
    const char *sums = advanced(w, pointer_argument(w, TILE_SUMS), dtype,
                                write_index(w, "mul", linear(w, tile, t->shape.rows, 0), stride));
    for (int row = 0; row < t->shape.rows; row++, sums = advanced(w, sums, dtype, stride)) {
        for (int vector = 0; vector < t->shape.vectors; vector++) {
            Location place = location_at(sums, dtype, t->shape.lanes,
                                         index_of(w, (int64_t)vector * t->shape.lanes));
            Register earlier = adds ? write_load(w, place) : (Register){0};
            write_store(w, place, new_total(t, row, vector, earlier));
        }
    }
}

// Adds a run's sums to those in memory, or stores them there if they are the first.
static void end_run(const TileWriter *t, Register tile, Register start) {
    Writer *w = t->w;
    Register earlier = write_index(w, "or", index_argument(w, TILE_ADDS), start);
    for (int adds = 0; adds < 2; adds++) {
        int join = begin_if(w, write_binary(w, adds ? OP_NE : OP_EQ, earlier, index_of(w, 0)));
        store_sums(t, tile, adds);
        end_if(w, join);
    }
}

// One run of steps is summed from zero.
static void write_run(TileWriter *t, Register tile, Register start, Register last_end) {
    Writer *w = t->w;
    Register length =
        write_binary(w, OP_MIN, write_index(w, "sub", last_end, start), index_of(w, t->shape.run));
    Register whole =
        write_index(w, "add", start, write_index(w, "and", length, index_of(w, -STEPS_AT_ONCE)));
    clear_sums(t);
    if (t->shape.run >= STEPS_AT_ONCE)
        write_steps(t, start, whole, STEPS_AT_ONCE);
    write_steps(t, whole, write_index(w, "add", start, length), 1);
    end_run(t, tile, start);
}

// A short group is written out, since counting its steps would cost as much as taking them.
static void write_short_group(TileWriter *t, Register tile, Register start) {
    for (int first = 0; first < t->shape.group; first += t->shape.run) {
        Register at = linear(t->w, start, 1, first);
        clear_sums(t);
        write_some_steps(t, at, (int)min_int(t->shape.run, t->shape.group - first));
        end_run(t, tile, at);
    }
}

static void write_decoded(const TileWriter *t, Register start, Register end) {
    Writer *w = t->w;
    TileShape shape = t->shape;
    Loop steps = begin_loop(w, start, end, 1);
    write_prefetch(w,
                   advanced(w, pointer_argument(w, TILE_PREFETCH), TENON_UINT8,
                            linear(w, steps.counter, step_bytes(t), 0)),
                   step_bytes(t));
    for (int vector = 0; vector < shape.vectors; vector++) {
        Register place = linear(w, steps.counter, (int64_t)shape.vectors * shape.lanes,
                                (int64_t)vector * shape.lanes);
        Location to = location_at(pointer_argument(w, TILE_SUMS), shape.dtype, shape.lanes, place);
        write_store(w, to, load_columns(t, steps.counter, vector));
    }
    end_loop(w, steps);
}

static void write_runs(TileWriter *t, Register tile, Register start, Register end) {
    if (!t->shape.rows) {
        write_decoded(t, start, end);
        return;
    }
    Loop runs = begin_loop(t->w, start, end, t->shape.run);
    write_run(t, tile, runs.counter, end);
    end_loop(t->w, runs);
}

static void write_groups(TileWriter *t, Register tile) {
    Writer *w = t->w;
    Register depth = index_argument(w, TILE_DEPTH);
    if (t->shape.dtypes[ZEROS] == NONE && t->shape.dtypes[SCALES] == NONE) {
        begin_group(t, index_of(w, 0));
        write_runs(t, tile, index_of(w, 0), depth);
        return;
    }
    Register length = t->shape.group ? index_of(w, t->shape.group) : index_argument(w, TILE_GROUP);
    Loop groups = begin_loop(w, index_of(w, 0), write_index(w, "udiv", depth, length), 1);
    Register start = write_index(w, "mul", groups.counter, length);
    begin_group(t, groups.counter);
    if (t->shape.group)
        write_short_group(t, tile, start);
    else
        write_runs(t, tile, start, write_index(w, "add", start, length));
    end_loop(w, groups);
}

static void write_outlier(TileWriter *t, Register number) {
    enum { SUMS_AT, STEP, WORD, SIGN, FIELDS };
    Writer *w = t->w;
    int lanes = t->shape.lanes;
    Register fields[FIELDS];
    for (int i = 0; i < FIELDS; i++)
        fields[i] = write_load(w, location_at(pointer_argument(w, TILE_ROW_FACTOR), TENON_INT32,
                                              SCALAR, linear(w, number, FIELDS, i)));
    Register row = write_reinterpreted(w, t->dot->rows, splat(w, fields[WORD], lanes));
    Register step = write_cast(w, TENON_INT64, fields[STEP]);
    Register zeros = splat(w, constant_of(w, TENON_INT32, (Scalar){0}), lanes);
    const char *sums = advanced(w, pointer_argument(w, TILE_SUMS), TENON_INT32, fields[SUMS_AT]);
    for (int vector = 0; vector < t->shape.vectors; vector++) {
        Register products = multiply_add(t, zeros, row, load_columns(t, step, vector));
        Location place =
            location_at(sums, TENON_INT32, lanes, index_of(w, (int64_t)vector * lanes));
        products = write_binary(w, OP_MUL, products, fields[SIGN]);
        write_store(w, place, write_binary(w, OP_ADD, write_load(w, place), products));
    }
}

const char *write_microkernel(Arena *arena, TileShape shape, const Machine *machine) {
    if (shape.dot != NONE && DOTS[shape.dot].is_matrix)
        return write_matrix_microkernel(arena, shape, machine);
    Writer writer = writer_in(arena, machine);
    Writer *w = &writer;
    TileWriter t = {w, shape, .dot = shape.dot == NONE ? NULL : &DOTS[shape.dot]};
    Loop tiles = begin_loop(w, FIRST_TASK, LAST_TASK, 1);
    begin_tile(&t, tiles.counter);
    begin_prefetch(&t, tiles.counter);
    (shape.is_sparse ? write_outlier : write_groups)(&t, tiles.counter);
    end_loop(w, tiles);
    return finish_module(w, index_of(w, 0));
}
