// Kernel IR: one loop nest, as a dataflow graph of scalar instructions.
//
// A kernel has axes (loop variables) but no loop order: a target chooses that. Each instruction
// knows which axes it varies with, and that is all a target needs to place it. Outer axes are
// independent of each other. Inner axes are those that a REDUCE, or a STORE after one, runs over:
//
//     for each point of the outer axes:
//         for each stage, in order:                 (stages.h)
//             for each point of its inner axes:
//                 accumulate its reductions, and do its stores
//
// Every extent, stride and offset is a slot. A pinned slot is compiled in; any other is passed when
// the kernel is launched, so that one piece of machine code can serve many shapes.
#pragma once

#include "base/arena.h"
#include "base/element/op.h"
#include "base/table.h"
#include "base/text.h"

enum { MAX_AXES = 24, MAX_OPERANDS = 4 };

// Bit i stands for axis i. Lower axes are further out in the order that the data suggests.
typedef uint32_t AxisSet;

#define AXIS_BIT(axis) ((AxisSet)1 << (axis))
#define EACH_AXIS(axis, set)                                                                       \
    for (int axis = 0; (set) >> (axis); (axis)++)                                                  \
        if ((set)&AXIS_BIT(axis))

// NONE for an empty set.
static inline int lowest_axis(AxisSet axes) {
    return axes ? __builtin_ctz(axes) : NONE;
}

// The first two slots hold 0 and 1. They are always pinned, so which accesses are contiguous is the
// same for every shape.
enum { SLOT_ZERO, SLOT_ONE };

// A slot that is passed still has a value: what this kernel's launches pass, or for the extent of a
// ragged axis, the most that they pass. Generated code must be right for other values too.
typedef struct Slot {
    int64_t value;
    bool pinned;
    int64_t most; // of a passed extent: a bound that code may rely on, or 0
} Slot;

// How small the integers of a constant are, such as the codes of quantised weights. A target may
// pack or multiply small ones in a faster way. Only these few ranges are told apart, so that layers
// with different weights still share their kernels.
typedef enum Fit {
    FITS_DTYPE,   // nothing more is known
    FITS_REDUCED, // none exceeds LARGEST_REDUCED in magnitude, as is true of the next two as well
    FITS_SIGNED_NIBBLE,
    FITS_UNSIGNED_NIBBLE
} Fit;

static inline Nibbles fit_nibbles(Fit fit) {
    if (fit == FITS_SIGNED_NIBBLE)
        return NIBBLES_SIGNED;
    return fit == FITS_UNSIGNED_NIBBLE ? NIBBLES_UNSIGNED : NIBBLES_NONE;
}

// The element at buffer[offset + sum of axis * strides[axis]]. The numbers are slots.
typedef struct Access {
    int buffer;
    int offset;
    int strides[MAX_AXES];
    // Set for a constant, such as a weight, that no other access of the kernel reads. A target may
    // then have it rearranged once, before any launch.
    bool is_frozen;
    Fit fit; // of such a constant
    // Its contiguous axis is followed by room for a whole vector, which a store may overwrite.
    bool is_padded;
} Access;

// An instruction, by its index. Operands come before their users.
typedef int Ref;

typedef enum InstrKind {
    INSTR_CONSTANT,
    INSTR_SCALAR, // the scalar argument `index`
    INSTR_SLOT,   // the slot `index`, as an int64
    INSTR_AXIS,   // the axis `index`, as an int64
    INSTR_LOAD,   // access `index`, moved by operand SHIFT; reads nothing where GUARD is false
    INSTR_APPLY,  // `op` of the operands
    INSTR_CALL,   // the library's `op` of operands 0 and 1 where WHEN holds; elsewhere OTHERWISE
    INSTR_REDUCE, // operand 0, combined by `op` over the axes `over`. By FMA, it is a contraction:
                  // the sum of the products of operands 0 and 1. To bound rounding errors, it is
                  // taken in runs of at most `index` products, whose sums are then added
    INSTR_STORE   // operand VALUE to access `index`, moved by operand SHIFT. Unless `op` is COPY,
                  // it is combined with what is there. Only a target whose launches are queued,
                  // and the interpreter, meet one with a GUARD
} InstrKind;

// Positions among the operands. SHIFT, GUARD, WHEN and OTHERWISE may be NONE.
enum { VALUE = 0, SHIFT = 1, GUARD = 2, WHEN = 2, OTHERWISE = 3 };

typedef struct Instr {
    InstrKind kind;
    Op op;
    DType dtype;
    int index;
    Ref operands[MAX_OPERANDS]; // NONE where unused
    Scalar constant;
    AxisSet over; // the inner axes that a REDUCE or STORE runs over
    AxisSet axes; // those that it varies with
} Instr;

// Visits, by pointer, each operand that is not NONE.
#define EACH_OPERAND(operand, instr)                                                               \
    for (const Ref *operand = (instr)->operands; operand < (instr)->operands + MAX_OPERANDS;       \
         operand++)                                                                                \
        if (*operand != NONE)

static inline bool instr_is_access(const Instr *instr) {
    return instr->kind == INSTR_LOAD || instr->kind == INSTR_STORE;
}

// Whether it leaves something behind at each point, in a total or in memory.
static inline bool instr_is_effect(const Instr *instr) {
    return instr->kind == INSTR_REDUCE || instr->kind == INSTR_STORE;
}

typedef struct Kernel {
    Arena *arena;
    int axis_count;
    int extents[MAX_AXES]; // slots
    AxisSet outer;
    AxisSet ragged; // axes on which a launch may pass a shorter extent, as for a chain's last band
    // Set for a scan or a scatter. Inner points then run one after another, and each sees what the
    // earlier ones stored. A reduction is the total so far, and only a store may use it.
    bool is_ordered;
    // These are as in the primitives (prim/prim.h), for a scatter and for a contraction.
    bool keeps_order;
    bool allows_tf32;
    // Plans for other shapes will share this kernel's code, and pass other values for its slots
    // (widen.h). So no choice that leads to code may depend on the values for this shape.
    bool is_widened;
    bool is_jammed; // it computes several points side by side already (unroll.h)
    ARRAY(Slot) slots;
    ARRAY(DType) buffers;
    ARRAY(DType) scalars;
    ARRAY(Access) accesses;
    ARRAY(Instr) instrs;
    Table known; // finds an instruction that exists already
} Kernel;

// A launch passes an array of these: each buffer, each scalar, then each slot that is not pinned.
typedef union Argument {
    void *pointer;
    Scalar scalar;
} Argument;

// The narrowest that holds all the integers from `least` to `greatest`.
Fit fit_for(double least, double greatest);

Kernel *kernel_create(Arena *arena);
// A kernel with the same axes, slots, arguments and accesses, and no instructions.
Kernel *kernel_create_like(Arena *arena, const Kernel *kernel);
// A copy in which every instruction has the same place.
Kernel *kernel_copy(Arena *arena, const Kernel *kernel);

// These return the new slot or axis. The first slot is pinned, and the second passed.
int kernel_add_slot(Kernel *k, int64_t value);
int kernel_add_passed_slot(Kernel *k, int64_t value, int64_t most);
int kernel_add_axis(Kernel *k, int64_t extent, bool outer);

// The one constructor. It works out `axes`, folds constants and reuses an equal instruction.
Ref kernel_add(Kernel *k, Instr instr);

// Shorthands for kernel_add.
Ref kernel_leaf(Kernel *k, InstrKind kind, DType dtype, int index);
Ref kernel_constant(Kernel *k, DType dtype, Scalar constant);
Ref kernel_float(Kernel *k, DType dtype, double number);
Ref kernel_int(Kernel *k, DType dtype, int64_t number);
Ref kernel_unary(Kernel *k, Op op, Ref a);
Ref kernel_binary(Kernel *k, Op op, Ref a, Ref b);
Ref kernel_where(Kernel *k, Ref condition, Ref a, Ref b);
Ref kernel_fma(Kernel *k, Ref a, Ref b, Ref c);
Ref kernel_cast(Kernel *k, DType dtype, Ref a);
Ref kernel_bitcast(Kernel *k, DType dtype, Ref a);
// `when` and `otherwise` are both NONE for a plain call. Otherwise the call is a rare path: a
// target skips it unless some lane needs it.
Ref kernel_call(Kernel *k, Op op, Ref a, Ref b, Ref when, Ref otherwise);
Ref kernel_load(Kernel *k, const Access *access, Ref shift, Ref guard);
Ref kernel_reduce(Kernel *k, Op op, Ref value, AxisSet over);
Ref kernel_contract(Kernel *k, Ref a, Ref b, AxisSet over, int longest_run);
void kernel_store(Kernel *k, const Access *access, Ref shift, Ref value);
// A store that combines the value with what is there by `op`, as a scatter does.
void kernel_combine(Kernel *k, Op op, const Access *access, Ref shift, Ref value, Ref guard);

static inline const Instr *kernel_instr(const Kernel *k, Ref ref) {
    return &k->instrs.items[ref];
}

static inline DType kernel_dtype(const Kernel *k, Ref ref) {
    return k->instrs.items[ref].dtype;
}

static inline int64_t kernel_extent(const Kernel *k, int axis) {
    return k->slots.items[k->extents[axis]].value;
}

static inline bool kernel_is_pinned(const Kernel *k, int slot) {
    return k->slots.items[slot].pinned;
}

// The longest that an axis may be in any launch of the kernel's code, or 0 if there is no limit.
static inline int64_t kernel_extent_bound(const Kernel *k, int axis) {
    Slot extent = k->slots.items[k->extents[axis]];
    return extent.pinned ? extent.value : extent.most;
}

static inline AxisSet kernel_axes(const Kernel *k) {
    return AXIS_BIT(k->axis_count) - 1;
}

static inline AxisSet kernel_inner_axes(const Kernel *k) {
    return kernel_axes(k) & ~k->outer;
}

// False for NONE.
static inline bool kernel_varies(const Kernel *k, Ref ref, int axis) {
    return ref != NONE && kernel_instr(k, ref)->axes & AXIS_BIT(axis);
}

static inline const Access *kernel_access(const Kernel *k, Ref ref) {
    return &k->accesses.items[k->instrs.items[ref].index];
}

// The kernel's contraction, or NONE. One that has a contraction has no other reduction, and stores
// only at outer points.
Ref kernel_contraction(const Kernel *k);
// The stride of a load or store along an axis.
int64_t kernel_stride(const Kernel *k, Ref ref, int axis);
// The number of points in a set of axes.
int64_t kernel_points(const Kernel *k, AxisSet axes);
int kernel_argument_count(const Kernel *k);
// Where a slot that is not pinned stands among the arguments.
int kernel_slot_argument(const Kernel *k, int slot);

// Sets the arguments of the passed slots to their values.
void kernel_pass_slots(const Kernel *k, Argument *arguments);

// By instruction, whether `wanted` is computed from it, or if `wanted` is NONE, whether any store
// is. The value of `given`, which may be NONE, is at hand, so it does not need its operands.
bool *kernel_live(Arena *arena, const Kernel *k, Ref wanted, Ref given);
// A copy of an instruction, in which each operand `ref` has become `moved[ref]`.
Instr kernel_moved_instr(const Kernel *k, Ref ref, const Ref *moved);

// Copies the instructions that some store needs, passing each through `rebuild`, which gets it with
// its operands already in the new kernel. Any dead code that this leaves is removed. With no
// `rebuild`, that is all it does.
typedef Ref (*Rebuild)(Kernel *k, Instr instr, const void *context);
Kernel *kernel_rebuild(Arena *arena, const Kernel *kernel, Rebuild rebuild, const void *context);

// The *skeleton*: bytes that are equal when two kernels differ at most in slots and constants.
void kernel_skeleton(const Kernel *k, Text *bytes);
// The *identity*: bytes that are equal exactly when two kernels can share machine code.
void kernel_identity(const Kernel *k, Text *bytes);
void kernel_print(const Kernel *k, Text *text);
// Fails with TENON_ERROR_INVALID if the types or axes of an instruction are inconsistent.
void kernel_verify(const Kernel *k);
