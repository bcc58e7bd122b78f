#include "catalogue.h"

enum {
    WHOLE = 64,  // whole vectors, at every level
    RAGGED = 67, // and a masked tail
    ROWS = 9     // a transposed square, and one row more
};

typedef struct Builder {
    Arena *arena;
    Samples samples;
    DType dtype;
    // The sample that is being built, over [rows, columns].
    Sample *sample;
    Kernel *k;
    int64_t extents[2];
} Builder;

// `inner` holds the axes that are reduced.
static void begin(Builder *b, const char *name, int64_t rows, int64_t columns, AxisSet inner) {
    b->k = kernel_create(b->arena);
    b->extents[0] = rows;
    b->extents[1] = columns;
    for (int axis = 0; axis < 2; axis++)
        kernel_add_axis(b->k, b->extents[axis], !(inner & AXIS_BIT(axis)));
    name = arena_print(b->arena, "%s %s", dtype_name(b->dtype), name);
    PUSH(b->arena, b->samples, (Sample){name, b->k, .reduces = inner != 0});
    b->sample = &b->samples.items[b->samples.count - 1];
}

// An access to a buffer of its own, which is just large enough. An axis of one point gets no
// stride, so a kernel of one point is all scalars.
static Access access_with(Builder *b, const char *name, DType dtype, const int64_t *strides) {
    Access access = {.buffer = b->k->buffers.count};
    int64_t offset = 0;
    int64_t count = 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (b->extents[axis] - 1) * strides[axis];
        access.strides[axis] = kernel_add_slot(b->k, reach ? strides[axis] : 0);
        offset += reach < 0 ? -reach : 0;
        count += reach < 0 ? -reach : reach;
    }
    access.offset = kernel_add_slot(b->k, offset);
    PUSH(b->arena, b->k->buffers, dtype);
    PUSH(b->arena, b->sample->buffers, (SampleBuffer){name, count});
    return access;
}

static Access dense(Builder *b, const char *name, DType dtype) {
    return access_with(b, name, dtype, (int64_t[]){b->extents[1], 1});
}

static Ref load_from(Builder *b, Access access) {
    return kernel_load(b->k, &access, NONE, NONE);
}

static Ref load(Builder *b, DType dtype) {
    return load_from(b, dense(b, "an operand", dtype));
}

static void store_to(Builder *b, Access access, Ref value) {
    kernel_store(b->k, &access, NONE, value);
}

static void store(Builder *b, const char *name, Ref value) {
    store_to(b, dense(b, name, kernel_dtype(b->k, value)), value);
}

// ---- Arithmetic ----

static void add_operations(Builder *b, const char *name, int64_t columns) {
    begin(b, name, 1, columns, 0);
    DType dtypes[] = {b->dtype, b->dtype, b->dtype};
    Ref operands[MAX_ARITY];
    for (int i = 0; i < MAX_ARITY; i++)
        operands[i] = load(b, b->dtype);
    store(b, "where", kernel_where(b->k, load(b, TENON_BOOL), operands[0], operands[1]));
    for (Op op = 0; (int)op < OP_LIMIT; op++) {
        Instr instr = {INSTR_APPLY, op, op_is_comparison(op) ? TENON_BOOL : b->dtype,
                       .operands = {NONE, NONE, NONE, NONE}};
        for (int i = 0; i < op_arity(op); i++)
            instr.operands[i] = operands[i];
        bool is_plain = op != OP_COPY && op != OP_CAST && op != OP_BITCAST && op != OP_WHERE;
        if (is_plain && op_accepts(op, instr.dtype, dtypes))
            store(b, op_name(op), kernel_add(b->k, instr));
    }
}

static void store_casts(Builder *b, DType to, Ref x) {
    store(b, dtype_name(to), kernel_cast(b->k, to, x));
    // A bool has one bit in a register, so it has no bitcast.
    if (to != TENON_BOOL && b->dtype != TENON_BOOL && op_accepts(OP_BITCAST, to, &b->dtype))
        store(b, "bitcast", kernel_bitcast(b->k, to, x));
}

// A complex tensor has become two real ones before there is a kernel.
static bool is_kernel_dtype(DType dtype) {
    return dtype_exists(dtype) && !dtype_is_complex(dtype);
}

// A kernel's dtypes decide its number of lanes, so each cast of vectors has a kernel to itself.
static void add_casts(Builder *b) {
    for (DType to = 0; (int)to < DTYPE_LIMIT; to++) {
        if (!is_kernel_dtype(to) || to == b->dtype)
            continue;
        begin(b, "cast", 1, WHOLE, 0);
        store_casts(b, to, load(b, b->dtype));
    }
    begin(b, "casts of a scalar", 1, 1, 0);
    Ref x = load(b, b->dtype);
    for (DType to = 0; (int)to < DTYPE_LIMIT; to++)
        if (is_kernel_dtype(to))
            store_casts(b, to, x);
}

static void add_reductions(Builder *b, const char *name, int axis) {
    static const Op OPS[] = {OP_ADD, OP_MUL, OP_MAX, OP_MIN, OP_UPPER};
    begin(b, name, ROWS, RAGGED, AXIS_BIT(axis));
    Ref x = load(b, b->dtype);
    for (int i = 0; i < COUNT_OF(OPS); i++)
        store_to(b, access_with(b, op_name(OPS[i]), b->dtype, (int64_t[]){axis != 0, axis != 1}),
                 kernel_reduce(b->k, OPS[i], x, AXIS_BIT(axis)));
}

// ---- Memory ----

static void add_copy(Builder *b, const char *name, int64_t from_stride, int64_t to_stride) {
    begin(b, name, 1, RAGGED, 0);
    Ref x = load_from(b, access_with(b, "the source", b->dtype, (int64_t[]){0, from_stride}));
    store_to(b, access_with(b, "the copy", b->dtype, (int64_t[]){0, to_stride}), x);
}

static void add_transpose(Builder *b, const char *name, int64_t step) {
    begin(b, name, ROWS, RAGGED, 0);
    store(b, "the copy",
          load_from(b, access_with(b, "the source", b->dtype, (int64_t[]){step, step * ROWS})));
}

static void add_guarded_loads(Builder *b) {
    begin(b, "guarded loads", 1, WHOLE, 0);
    Ref other = load(b, b->dtype);
    for (int stride = 0; stride < 2; stride++) {
        Ref guard = load_from(b, access_with(b, "a guard", TENON_BOOL, (int64_t[]){0, stride}));
        Access source = dense(b, "the source", b->dtype);
        store(b, stride ? "by lane" : "by row",
              kernel_where(b->k, guard, kernel_load(b->k, &source, NONE, guard), other));
    }
}

// An access to any of `count` elements, by its shift alone.
static Access table(Builder *b, int64_t count) {
    Access access = access_with(b, "the table", b->dtype, (int64_t[]){0, 0});
    b->sample->buffers.items[access.buffer].count = count;
    return access;
}

static Ref index_below_whole(Builder *b, int64_t stride) {
    Ref any = load_from(b, access_with(b, "an index", TENON_INT64, (int64_t[]){0, stride}));
    return kernel_binary(b->k, OP_AND, any, kernel_int(b->k, TENON_INT64, WHOLE - 1));
}

// The scatter's places are all different, so its order does not matter.
static void add_gather_and_scatter(Builder *b) {
    begin(b, "gather and scatter", 1, RAGGED, 0);
    Access source = table(b, WHOLE);
    Ref gathered = kernel_load(b->k, &source, index_below_whole(b, 1), NONE);
    store(b, "the gathered", gathered);
    Ref column = kernel_leaf(b->k, INSTR_AXIS, TENON_INT64, 1);
    Access target = table(b, (int64_t)2 * WHOLE);
    kernel_store(b->k, &target, kernel_binary(b->k, OP_XOR, column, index_below_whole(b, 0)),
                 gathered);
}

static void add_samples(Builder *b) {
    add_operations(b, "operations on vectors", WHOLE);
    add_operations(b, "operations on scalars", 1);
    add_casts(b);
    if (!dtype_is_narrow_float(b->dtype)) {
        add_reductions(b, "reductions of columns", 0);
        add_reductions(b, "reductions of rows", 1);
    }
    add_copy(b, "masked tail", 1, 1);
    add_copy(b, "reversed load", -1, 1);
    add_copy(b, "shuffled load", 3, 1);
    add_copy(b, "strided load and store", 7, 2);
    add_transpose(b, "transpose", 1);
    add_transpose(b, "transpose of every other element", 2);
    add_guarded_loads(b);
    add_gather_and_scatter(b);
}

Samples catalogue(Arena *arena) {
    Builder b = {.arena = arena};
    for (b.dtype = 0; (int)b.dtype < DTYPE_LIMIT; b.dtype++)
        if (is_kernel_dtype(b.dtype))
            add_samples(&b);
    EACH (const Sample, sample, b.samples)
        kernel_verify(sample->k);
    return b.samples;
}
