// Each step applies one instruction to a block of points, so that the cost of decoding it is
// shared. Outer points are taken in batches. Each stage then walks its inner points for the whole
// batch, and a reduction keeps one total for each outer point of the batch: its "row".
#include "target/interpreter/interpreter.h"

#include "base/datum/layout.h"
#include "kernel/maths/maths.h"
#include "kernel/stages.h"

#include <assert.h>
#include <math.h>

enum { BLOCK = 128 };

typedef Scalar Register[BLOCK];

typedef struct Interpreter {
    Arena arena;
    const Kernel *k;
    const Argument *arguments;
    int64_t *slots;
    Register *registers; // by instruction. A reduction's is indexed by row, and any other by lane
    Register *expanded;  // MAX_OPERANDS reductions, spread from rows to lanes
    int lanes;
    int rows[BLOCK];
    int64_t coordinates[MAX_AXES][BLOCK];
} Interpreter;

static int64_t extent(const Interpreter *in, int axis) {
    return in->slots[in->k->extents[axis]];
}

static int64_t count_points(const Interpreter *in, AxisSet axes) {
    int64_t points = 1;
    EACH_AXIS (axis, axes)
        points *= extent(in, axis);
    return points;
}

// Fills the lanes with consecutive points of the batch that starts at `first_row`. Only the first
// is found by division; the rest count on from it, as an odometer does.
static void enter_block(Interpreter *in, AxisSet over, int64_t first_row, int64_t first) {
    int order[MAX_AXES]; // fastest first
    int count = 0;
    for (int outer = 0; outer < 2; outer++)
        for (int axis = in->k->axis_count - 1; axis >= 0; axis--)
            if ((outer ? in->k->outer : over) & AXIS_BIT(axis))
                order[count++] = axis;
    int64_t row_points = count_points(in, over);
    int64_t point = first_row * row_points + first;
    int64_t place[MAX_AXES];
    for (int i = 0; i < count; i++) {
        place[i] = point % extent(in, order[i]);
        point /= extent(in, order[i]);
    }
    int row = (int)(first / row_points);
    int inner_count = __builtin_popcount(over);
    for (int lane = 0; lane < in->lanes; lane++) {
        in->rows[lane] = row;
        for (int i = 0; i < count; i++)
            in->coordinates[order[i]][lane] = place[i];
        int carried = 0;
        while (carried < count && ++place[carried] == extent(in, order[carried]))
            place[carried++] = 0;
        row += carried >= inner_count;
    }
}

static const Scalar *operand(Interpreter *in, const Instr *instr, int position) {
    Ref ref = instr->operands[position];
    if (ref == NONE)
        return NULL;
    if (kernel_instr(in->k, ref)->kind != INSTR_REDUCE)
        return in->registers[ref];
    for (int lane = 0; lane < in->lanes; lane++)
        in->expanded[position][lane] = in->registers[ref][in->rows[lane]];
    // An ordered kernel uses a total before its stage has ended and rounded it. It has one lane.
    const Instr *total = kernel_instr(in->k, ref);
    if (in->k->is_ordered)
        in->expanded[position][0] =
            scalar_cast(total->dtype, held_dtype(total), in->expanded[position][0]);
    return in->expanded[position];
}

static void store(const Instr *instr, void *buffer, int64_t at, Scalar value) {
    DType dtype = instr->dtype;
    if (instr->op != OP_COPY)
        value =
            op_evaluate(instr->op, dtype, dtype, (Scalar[]){scalar_load(dtype, buffer, at), value});
    scalar_store(dtype, buffer, at, value);
}

static void access_memory(Interpreter *in, const Instr *instr, Scalar *out) {
    const Access *access = &in->k->accesses.items[instr->index];
    void *buffer = in->arguments[access->buffer].pointer;
    const Scalar *value = operand(in, instr, VALUE);
    const Scalar *shift = operand(in, instr, SHIFT);
    const Scalar *guard = operand(in, instr, GUARD);
    int64_t at[BLOCK];
    for (int lane = 0; lane < in->lanes; lane++)
        at[lane] = in->slots[access->offset] + (shift ? shift[lane].i64 : 0);
    EACH_AXIS (axis, instr->axes)
        for (int lane = 0; lane < in->lanes; lane++)
            at[lane] += in->coordinates[axis][lane] * in->slots[access->strides[axis]];
    for (int lane = 0; lane < in->lanes; lane++) {
        if (guard && !guard[lane].truth)
            continue;
        if (value)
            store(instr, buffer, at[lane], value[lane]);
        else
            out[lane] = scalar_load(instr->dtype, buffer, at[lane]);
    }
}

#define FOR_LANES(member, expression)                                                              \
    for (int i = 0; i < lanes; i++) {                                                              \
        Scalar result = {0};                                                                       \
        result.member = (expression);                                                              \
        out[i] = result;                                                                           \
    }                                                                                              \
    return true

// op_evaluate decides what to do anew for each element. These two decide once for a whole block,
// and cover most instructions of most kernels. They return false for any other.
static bool apply_float32(Op op, int lanes, Scalar *out, const Scalar *a, const Scalar *b,
                          const Scalar *c) {
    switch (op) {
    case OP_NEG: FOR_LANES(f32, -a[i].f32);
    case OP_ABS: FOR_LANES(f32, fabsf(a[i].f32));
    case OP_ADD: FOR_LANES(f32, a[i].f32 + b[i].f32);
    case OP_SUB: FOR_LANES(f32, a[i].f32 - b[i].f32);
    case OP_MUL: FOR_LANES(f32, a[i].f32 * b[i].f32);
    case OP_DIV: FOR_LANES(f32, a[i].f32 / b[i].f32);
    case OP_FMA: FOR_LANES(f32, fmaf(a[i].f32, b[i].f32, c[i].f32));
    case OP_UPPER: FOR_LANES(f32, b[i].f32 > a[i].f32 ? b[i].f32 : a[i].f32);
    case OP_LOWER: FOR_LANES(f32, b[i].f32 < a[i].f32 ? b[i].f32 : a[i].f32);
    default: return false;
    }
}

static bool apply_to_bits(Op op, int lanes, Scalar *out, const Scalar *a, const Scalar *b,
                          const Scalar *c) {
    switch (op) {
    case OP_BITCAST: FOR_LANES(bits, a[i].bits);
    case OP_AND: FOR_LANES(bits, a[i].bits & b[i].bits);
    case OP_OR: FOR_LANES(bits, a[i].bits | b[i].bits);
    case OP_XOR: FOR_LANES(bits, a[i].bits ^ b[i].bits);
    case OP_WHERE: FOR_LANES(bits, a[i].truth ? b[i].bits : c[i].bits);
    default: return false;
    }
}

static void apply(Interpreter *in, const Instr *instr, Scalar *out) {
    int arity = op_arity(instr->op);
    const Scalar *a = operand(in, instr, 0);
    const Scalar *b = arity > 1 ? operand(in, instr, 1) : a;
    const Scalar *c = arity > 2 ? operand(in, instr, 2) : a;
    if (apply_to_bits(instr->op, in->lanes, out, a, b, c) ||
        (instr->dtype == TENON_FLOAT32 && apply_float32(instr->op, in->lanes, out, a, b, c)))
        return;
    const Scalar *when = instr->kind == INSTR_CALL ? operand(in, instr, WHEN) : NULL;
    const Scalar *otherwise = operand(in, instr, OTHERWISE);
    DType from = kernel_dtype(in->k, instr->operands[arity - 1]);
    for (int i = 0; i < in->lanes; i++)
        out[i] = when && !when[i].truth
                     ? otherwise[i]
                     : op_evaluate(instr->op, instr->dtype, from, (Scalar[]){a[i], b[i], c[i]});
}

static void accumulate(Interpreter *in, const Instr *instr, Scalar *totals) {
    const Scalar *value = operand(in, instr, VALUE);
    DType dtype = held_dtype(instr);
    if (dtype != instr->dtype) {
        for (int lane = 0; lane < in->lanes; lane++)
            totals[in->rows[lane]].f64 += value[lane].f32;
        return;
    }
    for (int lane = 0; lane < in->lanes; lane++) {
        Scalar *total = &totals[in->rows[lane]];
        *total = op_evaluate(instr->op, dtype, dtype, (Scalar[]){*total, value[lane]});
    }
}

static void fill(Scalar *out, Scalar value) {
    for (int lane = 0; lane < BLOCK; lane++)
        out[lane] = value;
}

static void execute(Interpreter *in, Ref ref) {
    const Instr *instr = kernel_instr(in->k, ref);
    Scalar *out = in->registers[ref];
    assert(out);
    switch (instr->kind) {
    case INSTR_CONSTANT: fill(out, instr->constant); break;
    case INSTR_SCALAR: fill(out, in->arguments[in->k->buffers.count + instr->index].scalar); break;
    case INSTR_SLOT: fill(out, (Scalar){.i64 = in->slots[instr->index]}); break;
    case INSTR_AXIS:
        for (int lane = 0; lane < in->lanes; lane++)
            out[lane].i64 = in->coordinates[instr->index][lane];
        break;
    case INSTR_LOAD:
    case INSTR_STORE: access_memory(in, instr, out); break;
    case INSTR_APPLY:
    case INSTR_CALL: apply(in, instr, out); break;
    case INSTR_REDUCE: accumulate(in, instr, out); break;
    }
}

// What a stage does at each block. Stores come last, since one may overwrite what a load reads.
static IntArray list_steps(Interpreter *in, const Stage *stage) {
    const bool *needed = kernel_needed(&in->arena, in->k, stage->effects, NULL);
    IntArray steps = {0};
    for (int stores = 0; stores < 2; stores++)
        for (Ref ref = 0; ref < in->k->instrs.count; ref++)
            if (needed[ref] && (kernel_instr(in->k, ref)->kind == INSTR_STORE) == stores)
                PUSH(&in->arena, steps, ref);
    return steps;
}

static void run_stage(Interpreter *in, const Stage *stage, IntArray steps, int64_t first_row,
                      int rows) {
    EACH (const Ref, ref, stage->reductions) {
        const Instr *instr = kernel_instr(in->k, *ref);
        fill(in->registers[*ref], op_identity(instr->op, held_dtype(instr)));
    }
    int64_t points = rows * count_points(in, stage->over);
    for (int64_t first = 0; first < points; first += in->lanes) {
        in->lanes = (int)min_int(in->k->is_ordered ? 1 : BLOCK, points - first);
        enter_block(in, stage->over, first_row, first);
        EACH (const Ref, step, steps)
            execute(in, *step);
    }
    EACH (const Ref, ref, stage->reductions) {
        const Instr *instr = kernel_instr(in->k, *ref);
        Scalar *totals = in->registers[*ref];
        for (int row = 0; row < rows; row++)
            totals[row] = scalar_cast(instr->dtype, held_dtype(instr), totals[row]);
    }
}

static void run(void *context) {
    Interpreter *in = context;
    const Kernel *k = in->k;
    in->registers = NEW(&in->arena, Register, k->instrs.count);
    in->expanded = NEW(&in->arena, Register, MAX_OPERANDS);
    in->slots = NEW(&in->arena, int64_t, k->slots.count);
    const Argument *passed = in->arguments + kernel_slot_argument(k, 0);
    for (int slot = 0; slot < k->slots.count; slot++)
        in->slots[slot] =
            kernel_is_pinned(k, slot) ? k->slots.items[slot].value : (passed++)->scalar.i64;

    Stages stages = kernel_stages(&in->arena, k);
    IntArray *steps = NEW(&in->arena, IntArray, stages.list.count);
    for (int s = 0; s < stages.list.count; s++)
        steps[s] = list_steps(in, &stages.list.items[s]);
    int64_t rows = count_points(in, k->outer);
    for (int64_t row = 0; row < rows; row += BLOCK)
        for (int s = 0; s < stages.list.count; s++)
            run_stage(in, &stages.list.items[s], steps[s], row, (int)min_int(BLOCK, rows - row));
}

Status interpreter_run(const Kernel *expanded, const Argument *arguments) {
    Interpreter in = {.k = expanded, .arguments = arguments};
    Status status = attempt(run, &in);
    arena_free(&in.arena);
    return status;
}

static Status run_code(const Code *code, const Argument *arguments, int64_t first, int64_t last,
                       const Queue *queue) {
    (void)first, (void)last, (void)queue;
    return interpreter_run(code->state, arguments);
}

Code interpreter_code(Arena *kept, const Kernel *kernel) {
    static const CodeKind INTERPRETED = {.run = run_code};
    return (Code){&INTERPRETED, .state = kernel_expand(kept, kernel, machine_native()),
                  .is_interpreted = true};
}
