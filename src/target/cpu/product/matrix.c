// Of the eight registers, four hold two by two squares of sums, two hold rows, and two columns. So
// each square that is loaded serves two multiplications.
//
// In the expansion a register is an array on the stack, and each instruction a loop over its lines.
#include "target/cpu/product/matrix.h"

#include "target/cpu/llvm/memory.h"
#include "target/cpu/product/split.h"

enum { FIRST_ROWS = 4, FIRST_COLUMNS = 6, REGISTERS = 8, LINE_BYTES = MATRIX_SIDE * WORD_BYTES };

typedef struct MatrixWriter {
    Writer *w;
    const Dot *dot;
    const char *arrays[REGISTERS]; // NULL unless it is the expansion
} MatrixWriter;

// Lines of memory, `stride` bytes apart.
typedef struct Lines {
    const char *start;
    Register stride;
} Lines;

static Register times(Writer *w, Register x, int64_t scale) {
    return write_index(w, "mul", x, index_of(w, scale));
}

static Lines moved(Writer *w, Lines lines, Register line, Register bytes) {
    Register all = write_index(w, "add", write_index(w, "mul", line, lines.stride), bytes);
    lines.start = write_named(w, "getelementptr i8, ptr %s, %s", lines.start, typed(w, all));
    return lines;
}

static Location line_at(Writer *w, Lines lines, Register line, DType dtype) {
    return location_at(moved(w, lines, line, index_of(w, 0)).start, dtype,
                       LINE_BYTES / dtype_size(dtype), index_of(w, 0));
}

// ---- Instructions ----

static Lines lines_of(const MatrixWriter *m, int number) {
    return (Lines){m->arrays[number], index_of(m->w, LINE_BYTES)};
}

static Loop each_line(Writer *w) {
    return begin_loop(w, index_of(w, 0), index_of(w, MATRIX_SIDE), 1);
}

static void move_square(const MatrixWriter *m, int number, Lines memory, bool is_load) {
    Writer *w = m->w;
    if (!m->arrays[number]) {
        const char *name = is_load ? "tileloadd64" : "tilestored64";
        declare(w, arena_print(w->arena, "void @llvm.x86.%s(i8, ptr, i64)", name));
        write_line(w, "call void @llvm.x86.%s(i8 %d, ptr %s, %s)", name, number, memory.start,
                   typed(w, memory.stride));
        return;
    }
    Loop loop = each_line(w);
    Location own = line_at(w, lines_of(m, number), loop.counter, TENON_INT32);
    Location other = line_at(w, memory, loop.counter, TENON_INT32);
    write_store(w, is_load ? own : other, write_load(w, is_load ? other : own));
    end_loop(w, loop);
}

static void clear_square(const MatrixWriter *m, int number) {
    if (m->arrays[number]) {
        move_square(m, number, (Lines){"@nothing", index_of(m->w, 0)}, true);
        return;
    }
    declare(m->w, "void @llvm.x86.tilezero(i8)");
    write_line(m->w, "call void @llvm.x86.tilezero(i8 %d)", number);
}

static void multiply_squares(const MatrixWriter *m, int sums, int rows, int columns) {
    Writer *w = m->w;
    const Dot *dot = m->dot;
    if (!m->arrays[sums]) {
        const char *name = dot->intrinsics[COUNT_OF(dot->intrinsics) - 1];
        declare(w, arena_print(w->arena, "void @llvm.%s(i8, i8, i8)", name));
        write_line(w, "call void @llvm.%s(i8 %d, i8 %d, i8 %d)", name, sums, rows, columns);
        return;
    }
    Loop row = each_line(w);
    Loop step = each_line(w);
    const char *words = line_at(w, lines_of(m, rows), row.counter, TENON_INT32).base;
    Register word = write_load(w, location_at(words, TENON_INT32, SCALAR, step.counter));
    Register a = write_reinterpreted(w, dot->rows, splat(w, word, MATRIX_SIDE));
    Register b = write_load(w, line_at(w, lines_of(m, columns), step.counter, dot->columns));
    Location total = line_at(w, lines_of(m, sums), row.counter, dot->sums);
    write_store(w, total, write_dot(w, dot, write_load(w, total), a, b));
    end_loop(w, step);
    end_loop(w, row);
}

// The shapes of the registers are a state of the thread, which other libraries set too. So each
// call sets them, and lets go of them at its end.
static void begin_registers(MatrixWriter *m) {
    enum { SIZE = 64, WIDTHS_AT = 16, HEIGHTS_AT = 48 };
    Writer *w = m->w;
    if (m->w->machine->spells_out) {
        for (int i = 0; i < REGISTERS; i++)
            m->arrays[i] = write_alloca(w, TENON_UINT8, (int64_t)MATRIX_SIDE * LINE_BYTES);
        return;
    }
    int bytes[SIZE] = {1}; // the only palette
    for (int i = 0; i < REGISTERS; i++) {
        bytes[WIDTHS_AT + 2 * i] = LINE_BYTES;
        bytes[HEIGHTS_AT + i] = MATRIX_SIDE;
    }
    text_print(&w->declarations, "@shapes = private constant [%d x i8] [", SIZE);
    for (int i = 0; i < SIZE; i++)
        text_print(&w->declarations, "i8 %d%s", bytes[i], i < SIZE - 1 ? ", " : "], align 64\n");
    declare(w, "void @llvm.x86.ldtilecfg(ptr)");
    write_line(w, "call void @llvm.x86.ldtilecfg(ptr @shapes)");
}

static void end_registers(const MatrixWriter *m) {
    if (m->w->machine->spells_out)
        return;
    declare(m->w, "void @llvm.x86.tilerelease()");
    write_line(m->w, "call void @llvm.x86.tilerelease()");
}

// ---- Loops ----

// From the first of a task's squares, to the one that is this many further down and across.
static Lines square_at(Writer *w, Lines first, int down, int across) {
    return moved(w, first, index_of(w, (int64_t)down * MATRIX_SIDE),
                 index_of(w, (int64_t)across * LINE_BYTES));
}

// Sums are numbered 2 * across + down. There are one or two across.
static void write_squares(const MatrixWriter *m, Lines rows, Lines columns, Lines sums, int wide) {
    Writer *w = m->w;
    for (int adds = 0; adds < 2; adds++) {
        Register zero = index_of(w, 0);
        int join =
            begin_if(w, write_binary(w, adds ? OP_NE : OP_EQ, index_argument(w, TILE_ADDS), zero));
        for (int i = 0; i < 2 * wide; i++)
            if (adds)
                move_square(m, i, square_at(w, sums, i % 2, i / 2), true);
            else
                clear_square(m, i);
        end_if(w, join);
    }
    Loop steps = begin_loop(w, index_of(w, 0), index_argument(w, TILE_DEPTH), MATRIX_SIDE);
    rows = moved(w, rows, index_of(w, 0), times(w, steps.counter, WORD_BYTES));
    columns = moved(w, columns, steps.counter, index_of(w, 0));
    for (int i = 0; i < 2 * wide; i++) {
        if (i % 2 == 0)
            move_square(m, FIRST_COLUMNS + i / 2, square_at(w, columns, 0, i / 2), true);
        if (i / 2 == 0)
            move_square(m, FIRST_ROWS + i, square_at(w, rows, i, 0), true);
        multiply_squares(m, i, FIRST_ROWS + i % 2, FIRST_COLUMNS + i / 2);
    }
    end_loop(w, steps);
    for (int i = 0; i < 2 * wide; i++)
        move_square(m, i, square_at(w, sums, i % 2, i / 2), false);
}

static void write_product(const MatrixWriter *m, Lines sums, TileShape shape) {
    Writer *w = m->w;
    // Packed rows are evenly spaced, so the second one's offset is their stride.
    Register row_points = write_load(
        w, location_at(pointer_argument(w, TILE_ROW_OFFSETS), TENON_INT64, SCALAR, index_of(w, 1)));
    Lines rows = {pointer_argument(w, TILE_ROW_FACTOR),
                  times(w, row_points, dtype_size(DOTS[shape.dot].rows))};
    Lines columns = {pointer_argument(w, TILE_PANELS),
                     index_of(w, (int64_t)shape.panel_vectors * LINE_BYTES)};
    Loop tasks = begin_loop(w, FIRST_TASK, LAST_TASK, 1);
    Register first_row = times(w, tasks.counter, MATRIX_ROWS);
    rows = moved(w, rows, first_row, index_of(w, 0));
    sums = moved(w, sums, first_row, index_of(w, 0));
    for (int vector = 0; vector < shape.vectors; vector += 2) {
        Lines own_columns = square_at(w, columns, 0, vector);
        write_squares(m, rows, own_columns, square_at(w, sums, 0, vector),
                      vector + 1 < shape.vectors ? 2 : 1);
    }
    end_loop(w, tasks);
}

// ---- float32 in pieces ----

// The pieces of the rows and of the columns. Each product keeps one of its factors from the last.
static const int PRODUCTS[SPLIT_PRODUCTS][2] = {{0, 2}, {0, 1}, {1, 1}, {1, 0}, {2, 0}, {0, 0}};

static Lines piece_at(Writer *w, const char *squares, Register sixteen, Register slab, int piece) {
    Register slabs = write_index(w, "mul", sixteen, index_argument(w, TILE_DEPTH));
    Register square = write_index(w, "add", times(w, write_index(w, "add", slabs, slab), PIECES),
                                  index_of(w, piece));
    return moved(w, (Lines){squares, index_of(w, LINE_BYTES)}, times(w, square, MATRIX_SIDE),
                 index_of(w, 0));
}

static void multiply_pieces(const MatrixWriter *m, Register task, Register slab, int vector,
                            int wide) {
    Writer *w = m->w;
    for (int p = 0; p < COUNT_OF(PRODUCTS); p++) {
        for (int i = 0; i < 2 * wide; i++) {
            Register sixteen = write_index(w, "add", times(w, task, 2), index_of(w, i % 2));
            if (i % 2 == 0 && (!p || PRODUCTS[p][1] != PRODUCTS[p - 1][1]))
                move_square(m, FIRST_COLUMNS + i / 2,
                            piece_at(w, pointer_argument(w, TILE_PANELS),
                                     index_of(w, vector + i / 2), slab, PRODUCTS[p][1]),
                            true);
            if (i / 2 == 0 && (!p || PRODUCTS[p][0] != PRODUCTS[p - 1][0]))
                move_square(m, FIRST_ROWS + i,
                            piece_at(w, pointer_argument(w, TILE_ROW_FACTOR), sixteen, slab,
                                     PRODUCTS[p][0]),
                            true);
            multiply_squares(m, i, FIRST_ROWS + i % 2, FIRST_COLUMNS + i / 2);
        }
    }
}

// A chunk is one run, so it is summed from zero, and only then joins the total.
static void end_run(const MatrixWriter *m, int number, Lines sums) {
    Writer *w = m->w;
    Register adds = index_argument(w, TILE_ADDS);
    int join = begin_if(w, write_binary(w, OP_EQ, adds, index_of(w, 0)));
    move_square(m, number, sums, false);
    end_if(w, join);
    join = begin_if(w, write_binary(w, OP_NE, adds, index_of(w, 0)));
    Lines run = {write_alloca(w, TENON_UINT8, SQUARE_BYTES), index_of(w, LINE_BYTES)};
    move_square(m, number, run, false);
    Loop line = each_line(w);
    Location total = line_at(w, sums, line.counter, TENON_FLOAT32);
    Register more = write_load(w, line_at(w, run, line.counter, TENON_FLOAT32));
    write_store(w, total, write_binary(w, OP_ADD, write_load(w, total), more));
    end_loop(w, line);
    end_if(w, join);
}

// The columns are the outer loop, so that their squares stay in the first-level cache. Meanwhile
// each slab asks for a square's worth of the next panel.
static void write_split_product(const MatrixWriter *m, Lines sums, TileShape shape) {
    Writer *w = m->w;
    int vectors = shape.vectors;
    Register slabs = index_argument(w, TILE_DEPTH);
    for (int vector = 0; vector < vectors; vector += 2) {
        int wide = vector + 1 < vectors ? 2 : 1;
        Loop tasks = begin_loop(w, FIRST_TASK, LAST_TASK, 1);
        for (int i = 0; i < 2 * wide; i++)
            clear_square(m, i);
        Loop slab = begin_loop(w, index_of(w, 0), slabs, 1);
        Register done = write_index(w, "add", times(w, LAST_TASK, vector / 2), tasks.counter);
        done = write_index(w, "add", write_index(w, "mul", done, slabs), slab.counter);
        done = write_binary(w, OP_MIN, done, times(w, slabs, 2 * (int64_t)vectors));
        Lines next = {pointer_argument(w, TILE_PREFETCH), index_of(w, SQUARE_BYTES)};
        write_prefetch(w, moved(w, next, done, index_of(w, 0)).start, SQUARE_BYTES);
        multiply_pieces(m, tasks.counter, slab.counter, vector, wide);
        end_loop(w, slab);
        Lines own = moved(w, sums, times(w, tasks.counter, MATRIX_ROWS), index_of(w, 0));
        for (int i = 0; i < 2 * wide; i++)
            end_run(m, i, square_at(w, own, i % 2, vector + i / 2));
        end_loop(w, tasks);
    }
}

// ---- The whole ----

const char *write_matrix_microkernel(Arena *arena, TileShape shape, const Machine *machine) {
    Writer writer = writer_in(arena, machine);
    Writer *w = &writer;
    MatrixWriter m = {w, .dot = &DOTS[shape.dot]};
    begin_registers(&m);
    Lines sums = {pointer_argument(w, TILE_SUMS),
                  times(w, index_argument(w, TILE_SUM_STRIDE), WORD_BYTES)};
    (shape.is_split ? write_split_product : write_product)(&m, sums, shape);
    end_registers(&m);
    return finish_module(w, index_of(w, 0));
}
