// Where C leaves a case undefined, such as a signed overflow, the text here gives it the meaning of
// base/element/op.h.
#include "target/cuda/source/expressions.h"

#include <inttypes.h>

const char *value_type(DType dtype) {
    switch (dtype) {
    case TENON_BOOL: return "bool";
    case TENON_UINT8: return "unsigned char";
    case TENON_INT8: return "signed char";
    case TENON_INT16:
    case TENON_FLOAT16:
    case TENON_BFLOAT16: return "short";
    case TENON_INT32: return "int";
    case TENON_INT64: return "long long";
    case TENON_FLOAT32: return "float";
    case TENON_COMPLEX64: // kernels see only their parts
    case TENON_COMPLEX128:
    case TENON_FLOAT64: break;
    }
    return "double";
}

const char *memory_type(DType dtype) {
    return value_type(dtype == TENON_BOOL ? TENON_UINT8 : dtype);
}

// Floats are written by their bits, which is exact for every one of them.
const char *constant_text(Arena *arena, DType dtype, Scalar value) {
    if (dtype == TENON_FLOAT32)
        return arena_print(arena, "__int_as_float((int)0x%" PRIx64 "u)", value.bits);
    if (dtype == TENON_FLOAT64)
        return arena_print(arena, "__longlong_as_double((long long)0x%" PRIx64 "ull)", value.bits);
    return arena_print(arena, "(%s)0x%" PRIx64 "ull", value_type(dtype), value.bits);
}

static const char *cast_text(Arena *arena, DType to, DType from, const char *a) {
    if (to == TENON_BFLOAT16)
        return arena_print(arena, "narrow_to_bfloat(%s)", a);
    if (to == TENON_FLOAT16 || from == TENON_FLOAT16)
        return arena_print(arena, "%s(%s)", to == TENON_FLOAT16 ? "narrow_to_half" : "widen_half",
                           a);
    if (!dtype_is_float(from) || !dtype_is_integer(to))
        return arena_print(arena, "(%s)%s", value_type(to), a);
    bool is_wide = to == TENON_INT64 || (to == TENON_UINT8 && from == TENON_FLOAT64);
    DType whole = is_wide ? TENON_INT64 : TENON_INT32;
    return arena_print(arena, "(%s)(fabs%s(%s) < %s ? (%s)%s : %s)", value_type(to),
                       from == TENON_FLOAT32 ? "f" : "", a,
                       constant_text(arena, from, scalar_from_double(from, -dtype_lowest(whole))),
                       value_type(whole), a,
                       constant_text(arena, whole, scalar_from_double(whole, dtype_lowest(whole))));
}

static const char *bitcast_text(Arena *arena, DType to, DType from, const char *a) {
    static const char *const FROM_BITS[DTYPE_LIMIT] = {
        [TENON_FLOAT32] = "__int_as_float", [TENON_FLOAT64] = "__longlong_as_double"};
    static const char *const TO_BITS[DTYPE_LIMIT] = {
        [TENON_FLOAT32] = "__float_as_int", [TENON_FLOAT64] = "__double_as_longlong"};
    const char *function = FROM_BITS[to] ? FROM_BITS[to] : TO_BITS[from];
    return arena_print(arena, "(%s)%s(%s)", value_type(to), function ? function : "", a);
}

// Integers are computed without a sign, in which they wrap.
static const char *arithmetic_text(Arena *arena, DType dtype, const char *a, const char *sign,
                                   const char *b) {
    if (dtype_is_float(dtype))
        return arena_print(arena, "%s %s %s", a, sign, b);
    const char *wrapping = dtype == TENON_INT64 ? "unsigned long long" : "unsigned";
    return arena_print(arena, "(%s)((%s)%s %s (%s)%s)", value_type(dtype), wrapping, a, sign,
                       wrapping, b);
}

static const char *division_text(Arena *arena, Op op, DType dtype, const char *a, const char *b) {
    if (dtype_is_float(dtype))
        return arithmetic_text(arena, dtype, a, "/", b);
    const char *by_minus_one = op == OP_REM ? "0" : arithmetic_text(arena, dtype, "0", "-", a);
    return arena_print(arena, "(%s)(%s == 0 ? 0 : (long long)%s == -1 ? %s : %s %s %s)",
                       value_type(dtype), b, b, by_minus_one, a, op == OP_REM ? "%" : "/", b);
}

static const char *extreme_text(Arena *arena, Op op, DType dtype, const char *a, const char *b) {
    const char *order = op == OP_MAX || op == OP_UPPER ? ">" : "<";
    bool takes_nan = dtype_is_float(dtype) && (op == OP_MAX || op == OP_MIN);
    return arena_print(arena, "%s %s %s%s ? %s : %s", b, order, a,
                       takes_nan ? arena_print(arena, " || %s != %s", b, b) : "", b, a);
}

static const char *shift_text(Arena *arena, Op op, DType dtype, const char *a, const char *b) {
    const char *count = arena_print(arena, "(%s & %d)", b, 8 * dtype_size(dtype) - 1);
    return op == OP_SHL ? arithmetic_text(arena, dtype, a, "<<", count)
                        : arena_print(arena, "(%s)(%s >> %s)", value_type(dtype), a, count);
}

static const char *call_text(Arena *arena, const char *name, Op op, DType dtype,
                             const char *const *operands) {
    Text text = {.arena = arena};
    text_print(&text, "%s%s(", name, dtype == TENON_FLOAT32 ? "f" : "");
    for (int i = 0; i < op_arity(op); i++)
        text_print(&text, "%s%s", i ? ", " : "", operands[i]);
    text_print(&text, ")");
    return text_string(&text);
}

static const char *infix_text(Arena *arena, DType dtype, const char *a, const char *sign,
                              const char *b) {
    return arena_print(arena, "(%s)(%s %s %s)", value_type(dtype), a, sign, b);
}

const char *operation_text(Arena *arena, Op op, DType dtype, DType from,
                           const char *const *operands) {
    const char *a = operands[0];
    const char *b = operands[op_arity(op) > 1];
    bool is_float = dtype_is_float(from);
    switch (op) {
    case OP_COPY: return a;
    case OP_CAST: return cast_text(arena, dtype, from, a);
    case OP_BITCAST: return bitcast_text(arena, dtype, from, a);
    case OP_NEG:
        return is_float ? arena_print(arena, "-%s", a) : arithmetic_text(arena, dtype, "0", "-", a);
    case OP_ABS:
        return is_float ? call_text(arena, "fabs", op, dtype, operands)
                        : arena_print(arena, "%s < (long long)0 ? %s : %s", a,
                                      arithmetic_text(arena, dtype, "0", "-", a), a);
    case OP_NOT: return infix_text(arena, dtype, "", dtype == TENON_BOOL ? "!" : "~", a);
    case OP_ROUND: return call_text(arena, "rint", op, dtype, operands);
    case OP_ADD: return arithmetic_text(arena, dtype, a, "+", b);
    case OP_SUB: return arithmetic_text(arena, dtype, a, "-", b);
    case OP_MUL: return arithmetic_text(arena, dtype, a, "*", b);
    case OP_DIV:
    case OP_REM: return division_text(arena, op, dtype, a, b);
    case OP_MAX:
    case OP_MIN:
    case OP_UPPER:
    case OP_LOWER: return extreme_text(arena, op, dtype, a, b);
    case OP_AND: return infix_text(arena, dtype, a, "&", b);
    case OP_OR: return infix_text(arena, dtype, a, "|", b);
    case OP_XOR: return infix_text(arena, dtype, a, "^", b);
    case OP_SHL:
    case OP_SHR: return shift_text(arena, op, dtype, a, b);
    case OP_EQ: return infix_text(arena, dtype, a, "==", b);
    case OP_NE: return infix_text(arena, dtype, a, "!=", b);
    case OP_LT: return infix_text(arena, dtype, a, "<", b);
    case OP_LE: return infix_text(arena, dtype, a, "<=", b);
    case OP_WHERE: return arena_print(arena, "%s ? %s : %s", a, b, operands[2]);
    case OP_SQRT:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_TRUNC:
    case OP_COPYSIGN:
    case OP_RANDOM:
    case OP_FMA: CASE_FUNCTION_OPS break;
    }
    // Each function that kernel_expand leaves is in CUDA's library, under the operation's own name.
    return call_text(arena, is_float ? op_name(op) : "integer_power", op, dtype, operands);
}
