// The table of dot instructions, and each one's meaning in plain operations. That *expansion* lets
// any machine test the layouts and loops that go with an instruction.
#include "target/cpu/product/dots.h"

#include <string.h>

#define X86 "x86_64"
#define ARM "aarch64"

// clang-format off
const Dot DOTS[] = {
    // The first widens both factors beforehand, so is exact for all bytes. The next two are one
    // instruction, which could saturate. It does not if the weights have four bits, and may then even
    // add up a few steps in 16 bits.
    {"pmaddwd", TENON_INT16, TENON_INT16, TENON_INT32, 1.7, NULL, 0,
     .intrinsics = {"x86.sse2.pmadd.wd", "x86.avx2.pmadd.wd", "x86.avx512.pmaddw.d.512"}},
    {"pmaddubsw", TENON_UINT8, TENON_INT8, TENON_INT16, 2.5, X86, 0,
     .intrinsics = {"x86.ssse3.pmadd.ub.sw.128", "x86.avx2.pmadd.ub.sw", "x86.avx512.pmaddubs.w.512"}},
    {"pmaddubsw", TENON_UINT8, TENON_INT8, TENON_INT32, 2.2, X86, 0,
     {"x86.ssse3.pmadd.ub.sw.128", "x86.avx2.pmadd.ub.sw", "x86.avx512.pmaddubs.w.512"}, .has_outliers = true},
    {"vpdpbusd", TENON_UINT8, TENON_INT8, TENON_INT32, 4, X86, HAS_AVX_VNNI | HAS_AVX512_VNNI,
     {NULL, "x86.avx512.vpdpbusd.256", "x86.avx512.vpdpbusd.512"}, "i32", .takes_sums = true},
    {"vdpbf16ps", TENON_BFLOAT16, TENON_BFLOAT16, TENON_FLOAT32, 1.5, X86, HAS_AVX512_BF16,
     {NULL, NULL, "x86.avx512bf16.dpbf16ps.512"}, "i32", .takes_sums = true},
    {"tdpbusd", TENON_UINT8, TENON_INT8, TENON_INT32, 16, X86, HAS_AMX,
     {NULL, NULL, "x86.tdpbusd"}, .is_matrix = true},
    {"tdpbf16ps", TENON_BFLOAT16, TENON_BFLOAT16, TENON_FLOAT32, 8, X86, HAS_AMX,
     {NULL, NULL, "x86.tdpbf16ps"}, .is_matrix = true},
    {"pairs", TENON_FLOAT32, TENON_FLOAT32, TENON_FLOAT32, 1.3, X86, 0, .is_paired = true},
    {"sdot", TENON_INT8, TENON_INT8, TENON_INT32, 4, ARM, HAS_DOT_PRODUCT,
     {"aarch64.neon.sdot.v4i32.v16i8"}, NULL, .takes_sums = true},
    {"usdot", TENON_UINT8, TENON_INT8, TENON_INT32, 4, ARM, HAS_I8MM,
     {"aarch64.neon.usdot.v4i32.v16i8"}, NULL, .takes_sums = true},
    {"bfdot", TENON_BFLOAT16, TENON_BFLOAT16, TENON_FLOAT32, 2, ARM, HAS_ARM_BF16,
     {"aarch64.neon.bfdot.v4f32.v8bf16"}, "bfloat", .takes_sums = true},
};
// clang-format on

const int DOT_COUNT = COUNT_OF(DOTS);

const Dot *dot_with_short_sums(void) {
    const Dot *dot = DOTS;
    while (dot->sums != TENON_INT16)
        dot++;
    return dot;
}

static bool is_of(const Machine *machine, const char *architecture) {
    return !strncmp(machine->triple, architecture, strlen(architecture));
}

bool machine_has_dot(const Machine *machine, const Dot *dot) {
    return (!dot->architecture || is_of(machine, dot->architecture) || machine->spells_out) &&
           (!dot->extensions || machine->extensions & dot->extensions);
}

// ---- Vectors ----

Register write_reinterpreted(Writer *w, DType dtype, Register x) {
    int lanes = x.lanes * dtype_size(x.dtype) / dtype_size(dtype);
    return write_value(w, dtype, lanes, "bitcast %s to %s", typed(w, x),
                       type_text(w, dtype, lanes));
}

// A bfloat16 is the upper half of a float32.
Register write_widened(Writer *w, DType dtype, Register x) {
    if (x.dtype == TENON_BFLOAT16 && dtype != x.dtype) {
        Register bits = write_value(w, TENON_INT32, x.lanes, "zext %s to %s", typed(w, x),
                                    type_text(w, TENON_INT32, x.lanes));
        Register places = constant_of(w, TENON_INT32, (Scalar){.bits = 16});
        x = write_reinterpreted(w, TENON_FLOAT32, write_binary(w, OP_SHL, bits, places));
    }
    if (x.dtype == TENON_FLOAT16 && dtype != x.dtype)
        x = write_cast(w, TENON_FLOAT32, x);
    return write_cast(w, dtype, x);
}

static Register plain_neighbours_sums(Writer *w, Register x, int count) {
    Register total = {0};
    for (int first = 0; first < count; first++) {
        int picks[MAX_LANES] = {0};
        for (int lane = 0; lane < x.lanes / count; lane++)
            picks[lane] = lane * count + first;
        Register part = shuffle(w, x, x, picks, x.lanes / count);
        total = first ? write_binary(w, OP_ADD, total, part) : part;
    }
    return total;
}

// ---- Instructions ----

static const char *intrinsic_of(const Machine *machine, const Dot *dot) {
    bool is_real = !machine->spells_out && (dot->architecture || machine_is_x86(machine));
    return is_real ? dot->intrinsics[machine->vector_bytes / 32] : NULL;
}

static const char *as_operand(Writer *w, const Dot *dot, Register x, const char **type) {
    *type = type_text(w, x.dtype, x.lanes);
    if (!dot->operand_type)
        return x.name;
    int lanes = strcmp(dot->operand_type, "i32") ? x.lanes : x.lanes / dot_depth(dot);
    *type = arena_print(w->arena, "<%d x %s>", lanes, dot->operand_type);
    return write_named(w, "bitcast %s to %s", typed(w, x), *type);
}

// If the instruction does not take the sums, this gives what is to be added to them.
static Register write_instruction(Writer *w, const Dot *dot, Register sums, Register row,
                                  Register columns) {
    const char *type = NULL;
    const char *first = as_operand(w, dot, row, &type);
    const char *second = as_operand(w, dot, columns, &type);
    const char *result = type_text(w, sums.dtype, sums.lanes);
    const char *callee =
        arena_print(w->arena, "%s @llvm.%s", result, intrinsic_of(w->machine, dot));
    const char *comma = dot->takes_sums ? ", " : "";
    declare(w, arena_print(w->arena, "%s(%s%s%s, %s)", callee, dot->takes_sums ? result : "", comma,
                           type, type));
    return write_value(w, sums.dtype, sums.lanes, "call %s(%s%s%s %s, %s %s)", callee,
                       dot->takes_sums ? typed(w, sums) : "", comma, type, first, type, second);
}

// LLVM would regroup the integer additions of several steps, for which there are too few registers.
// It cannot see through inline assembly, even if that is empty.
static Register kept_apart(Writer *w, Register x) {
    return write_value(w, x.dtype, x.lanes, "call %s asm \"\", \"=%s,0\"(%s)",
                       type_text(w, x.dtype, x.lanes), w->machine->vector_bytes > 32 ? "v" : "x",
                       typed(w, x));
}

static Register write_expansion(Writer *w, const Dot *dot, Register sums, Register row,
                                Register columns) {
    row = write_widened(w, dot->sums, row);
    Register products = write_binary(w, OP_MUL, row, write_widened(w, dot->sums, columns));
    return write_binary(w, OP_ADD, sums,
                        plain_neighbours_sums(w, products, row.lanes / sums.lanes));
}

// A microkernel has a hundred of them, which LLVM would take seconds over. So tests call a
// function.
static Register call_expansion(Writer *w, const Dot *dot, const Register *operands) {
    Register own[] = {operands[0], operands[1], operands[2]};
    own[0].name = "%sums", own[1].name = "%row", own[2].name = "%columns";
    const char *callee = arena_print(w->arena, "%s @expansion%d",
                                     type_text(w, own[0].dtype, own[0].lanes), (int)(dot - DOTS));
    int *seen = table_place(w->arena, &w->declared, callee, strlen(callee));
    if (*seen == NONE) {
        Writer body = writer_in(w->arena, w->machine);
        Register result = write_expansion(&body, dot, own[0], own[1], own[2]);
        text_print(&w->declarations, "define private %s(%s, %s, %s) nounwind {\n%s  ret %s\n}\n",
                   callee, typed(w, own[0]), typed(w, own[1]), typed(w, own[2]),
                   text_string(&body.body), typed(w, result));
    }
    *seen = 0;
    return write_value(w, own[0].dtype, own[0].lanes, "call %s(%s, %s, %s)", callee,
                       typed(w, operands[0]), typed(w, operands[1]), typed(w, operands[2]));
}

Register write_float_pair_sums(Writer *w, Register x) {
    return plain_neighbours_sums(w, x, 2);
}

Register write_dot(Writer *w, const Dot *dot, Register sums, Register row, Register columns) {
    if (intrinsic_of(w->machine, dot)) {
        Register pairs = {NULL, TENON_INT16, 2 * sums.lanes};
        Register result = write_instruction(w, dot, dot->has_outliers ? pairs : sums, row, columns);
        result = dot->has_outliers ? write_int16_pair_sums(w, result) : result;
        return dot->takes_sums ? result : kept_apart(w, write_binary(w, OP_ADD, sums, result));
    }
    if (w->machine->spells_out)
        return call_expansion(w, dot, (Register[]){sums, row, columns});
    return write_expansion(w, dot, sums, row, columns);
}

// The first line of the table does this in one instruction, given a row of ones.
Register write_int16_pair_sums(Writer *w, Register x) {
    if (!intrinsic_of(w->machine, DOTS))
        return plain_neighbours_sums(w, write_cast(w, TENON_INT32, x), 2);
    Register ones = splat(w, constant_of(w, x.dtype, (Scalar){.bits = 1}), x.lanes);
    return write_instruction(w, DOTS, (Register){NULL, TENON_INT32, x.lanes / 2}, x, ones);
}
