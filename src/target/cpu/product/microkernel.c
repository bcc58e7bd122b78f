// A tile is a few rows by a few vectors of sums, which stay in registers. Each step loads one
// element for each row and one row of the panels, and adds all their products to the sums.
#include "target/cpu/product/microkernel.h"

#include "target/cpu/llvm/memory.h"
#include "target/cpu/product/tiling.h"

typedef struct TileWriter {
    Writer *w;
    TileShape shape;
    const Machine *machine;
    const char *rows[TILE_ROWS];
    const char *panels[MAX_TILE_VECTORS];
    const char *depth_offsets;
    Register prefetch_step;
    // Variables on the stack, which LLVM turns into registers.
    const char *sums[TILE_ROWS][MAX_TILE_VECTORS];
    const char *prefetched;
} TileWriter;

static Register read_index(Writer *w, const char *array, Register position) {
    return write_load(w, location_at(array, TENON_INT64, SCALAR, position));
}

static Register linear(Writer *w, Register x, int64_t scale, int64_t offset) {
    return write_index(w, "add", write_index(w, "mul", x, index_of(w, scale)), index_of(w, offset));
}

static const char *advanced(const TileWriter *t, const char *pointer, Register elements) {
    return write_named(t->w, "getelementptr %s, ptr %s, %s",
                       type_text(t->w, t->shape.dtype, SCALAR), pointer, typed(t->w, elements));
}

static Location vector_at(const TileWriter *t, const char *base, Register offset) {
    return location_at(base, t->shape.dtype, t->shape.lanes, offset);
}

static Location sum_at(const TileWriter *t, int row, int vector) {
    return vector_at(t, t->sums[row][vector], index_of(t->w, 0));
}

// ---- The steps ----

static void multiply_add(const TileWriter *t, Location sum, Register a, Register b) {
    Writer *w = t->w;
    Register total = write_load(w, sum);
    write_store(w, sum,
                t->machine->has_fma && dtype_is_float(a.dtype)
                    ? write_op(w, OP_FMA, a.dtype, (Register[]){a, b, total})
                    : write_binary(w, OP_ADD, write_binary(w, OP_MUL, a, b), total));
}

// Registers are scarce. So the values of the tile's shorter side are loaded first and kept, and
// those of the longer side are loaded one at a time, each just before its multiply-adds.
static void write_step(const TileWriter *t, Register step) {
    Writer *w = t->w;
    TileShape shape = t->shape;
    Register offset = shape.is_dense ? step : read_index(w, t->depth_offsets, step);
    Register rows[TILE_ROWS] = {0};
    Register vectors[MAX_TILE_VECTORS] = {0};
    for (int i = 0; i < shape.rows * shape.vectors; i++) {
        int row = shape.rows < shape.vectors ? i % shape.rows : i / shape.vectors;
        int vector = shape.rows < shape.vectors ? i / shape.rows : i % shape.vectors;
        if (!vectors[vector].name) {
            Register within = linear(w, step, (int64_t)shape.panel_vectors * shape.lanes,
                                     (int64_t)(vector % shape.panel_vectors) * shape.lanes);
            vectors[vector] =
                write_load(w, vector_at(t, t->panels[vector / shape.panel_vectors], within));
        }
        if (!rows[row].name)
            rows[row] =
                splat(w, write_load(w, location_at(t->rows[row], shape.dtype, SCALAR, offset)),
                      shape.lanes);
        multiply_add(t, sum_at(t, row, vector), rows[row], vectors[vector]);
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
    write_prefetch(w, next, (int64_t)t->shape.panel_vectors * t->machine->vector_bytes);
    set_prefetched(t, next, t->prefetch_step);
}

static void write_steps(const TileWriter *t, Register start, Register end, int at_once) {
    Writer *w = t->w;
    Loop loop = begin_loop_if_any(w, start, end, at_once);
    if (at_once == STEPS_AT_ONCE && t->shape.vectors <= t->shape.panel_vectors)
        fetch_ahead(t);
    for (int i = 0; i < at_once; i++)
        write_step(t, linear(w, loop.counter, 1, i));
    end_loop(w, loop);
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
        t->rows[row] =
            advanced(t, factor, read_index(w, offsets, linear(w, tile, t->shape.rows, row)));
    }
    t->depth_offsets = pointer_argument(w, TILE_DEPTH_OFFSETS);
    t->panels[0] = pointer_argument(w, TILE_PANELS);
    for (int panel = 1; panel * t->shape.panel_vectors < t->shape.vectors; panel++)
        t->panels[panel] = advanced(t, t->panels[panel - 1], index_argument(w, TILE_PANEL_STRIDE));
}

static void clear_sums(TileWriter *t) {
    for (int row = 0; row < t->shape.rows; row++) {
        for (int vector = 0; vector < t->shape.vectors; vector++) {
            t->sums[row][vector] = write_alloca(t->w, t->shape.dtype, t->shape.lanes);
            write_store(t->w, sum_at(t, row, vector),
                        constant_of(t->w, t->shape.dtype, (Scalar){0}));
        }
    }
}

static void store_sums(const TileWriter *t, Register tile, bool adds) {
    Writer *w = t->w;
    Register stride = index_argument(w, TILE_SUM_STRIDE);
    const char *sums = advanced(t, pointer_argument(w, TILE_SUMS),
                                write_index(w, "mul", linear(w, tile, t->shape.rows, 0), stride));
    for (int row = 0; row < t->shape.rows; row++, sums = advanced(t, sums, stride)) {
        for (int vector = 0; vector < t->shape.vectors; vector++) {
            Location place = vector_at(t, sums, index_of(w, (int64_t)vector * t->shape.lanes));
            Register sum = write_load(w, sum_at(t, row, vector));
            write_store(w, place, adds ? write_binary(w, OP_ADD, write_load(w, place), sum) : sum);
        }
    }
}

// One run of steps is summed from zero. Its sums are added to those in memory, or stored there if
// they are the first.
static void write_run(TileWriter *t, Register tile, Register start) {
    Writer *w = t->w;
    Register end = write_binary(w, OP_MIN, write_index(w, "add", start, index_of(w, t->shape.run)),
                                index_argument(w, TILE_DEPTH));
    Register whole = write_index(w, "and", end, index_of(w, -STEPS_AT_ONCE));
    clear_sums(t);
    write_steps(t, start, whole, STEPS_AT_ONCE);
    write_steps(t, whole, end, 1);
    Register earlier = write_index(w, "or", index_argument(w, TILE_ADDS), start);
    for (int adds = 0; adds < 2; adds++) {
        int join = begin_if(w, write_binary(w, adds ? OP_NE : OP_EQ, earlier, index_of(w, 0)));
        store_sums(t, tile, adds);
        end_if(w, join);
    }
}

const char *write_microkernel(Arena *arena, TileShape shape, const Machine *machine) {
    Writer writer = writer_in(arena);
    Writer *w = &writer;
    TileWriter t = {w, shape, .machine = machine};
    Loop tiles = begin_loop(w, FIRST_TASK, LAST_TASK, 1);
    begin_tile(&t, tiles.counter);
    begin_prefetch(&t, tiles.counter);
    Loop runs = begin_loop(w, index_of(w, 0), index_argument(w, TILE_DEPTH), shape.run);
    write_run(&t, tiles.counter, runs.counter);
    end_loop(w, runs);
    end_loop(w, tiles);
    return finish_module(w, index_of(w, 0));
}
