// The primitive graph: what a trace records. It is straight-line, pure and fully typed.
//
// A primitive is a flat array of `count` elements. Shapes live only in views, so a reshape costs
// nothing, and a broadcast, a transpose and a slice are all one primitive. A uniform primitive has
// one value and stands for an array of any length; run-time ints and floats are these too.
#pragma once

#include "base/arena.h"
#include "base/datum/layout.h"
#include "base/element/op.h"
#include "base/table.h"
#include "prim/traits.h"

// A primitive, by its index. Operands come before their users.
typedef int Prim;

typedef enum PrimKind {
    PRIM_CONSTANT, // `value`, compiled into kernels
    PRIM_SIZE,     // `value`, from a shape or a tensor: passed to kernels, so that they are shared
    PRIM_SCALAR,   // the number at `source`, a tensor's element at `length`, or a list's length
    PRIM_SEED,     // 32 bits that are drawn after the guards, so that only arrays may depend on it
    PRIM_INPUT,    // the memory of the tensor at `source`
    PRIM_IOTA,     // 0, 1, 2, ...
    PRIM_APPLY,    // `op` of the operands, element by element
    PRIM_VIEW,     // the elements of operand 0 that `view` picks. Further operands are its shifts
    PRIM_CAT,      // the operands as [rows, piece, `length`], joined along the middle dimension
    PRIM_REDUCE,   // each `length` consecutive elements of the operand, combined by `op`
    PRIM_SCAN,     // the same, but each element is the total so far
    PRIM_CONTRACT, // sums of `length` products of the two operands, which `contraction` pairs
    PRIM_UPDATE,   // operand 0 with operand 1 written where `view` picks. See Update
    PRIM_CHECK     // the run fails with `status` and `message` if the operand is true
} PrimKind;

enum { MAX_SHIFTS = 4, UNIFORM = 0 };

// A *shift* is the part of a position that is known only at run time, such as the `i` of `x[i]`. It
// is an int64 operand in [0, extent), times `stride`.
typedef struct Shift {
    int64_t extent;
    int64_t stride;
} Shift;

// Element i is at offset + layout_offset(layout, i) + the shifts.
typedef struct View {
    Layout layout;
    int64_t offset;
    int shift_count;
    Shift shifts[MAX_SHIFTS];
} View;

// How a contraction adds up its products. The lowering says so (policy.h). A target may be more
// accurate than this, but not less.
typedef struct Accumulation {
    DType dtype; // in which the factors are multiplied, and the products summed
    // At most this many products are added one after another. Their sum then joins the total.
    int longest_run;
    bool allows_tf32; // float32 factors may first be rounded to 10 bits of mantissa
} Accumulation;

// The operands are [batches, rows, groups, length] and [batches, groups, columns, length], and the
// result is [batches, rows, groups, columns]. The operands are usually views, so this is every
// matrix product and every convolution.
typedef struct Contraction {
    int64_t batches;
    int64_t rows;
    int64_t groups;
    int64_t columns;
} Contraction;

// What is known about every element. The bounds say nothing of NaNs.
typedef struct Range {
    double low;
    double high;
    bool maybe_nan;
} Range;

// A primitive's part in a lookup (fuse/factors/tables.h). The indices and the rows are both stored,
// so that one kernel does nothing but copy the rows, and the linker can replace it.
typedef enum LookupPart { LOOKUP_NONE, LOOKUP_INDICES, LOOKUP_ROWS } LookupPart;

typedef struct PrimNode {
    PrimKind kind;
    Op op;
    DType dtype;
    int64_t count; // or UNIFORM
    int operand_count;
    const Prim *operands;
    Scalar value; // of a uniform primitive, in the call being traced
    int source;
    int64_t length;
    const int64_t *ends; // where each piece of a cat ends
    const View *view;
    const Contraction *contraction;
    // Of a contraction, whose `dtype` is the rest of its Accumulation.
    int longest_run;
    bool allows_tf32;
    Status status;
    const char *message;
    Range range;
    Device device;  // that of its operands too, unless they are uniform. A uniform one is the CPU's
    bool is_frozen; // it is the same in every call: no operand comes from an argument
    // Each element takes many loads, as in a depthwise convolution. Those are whole vectors only if
    // neighbouring lanes compute neighbouring elements. So it is stored for a user that goes
    // through it in another order.
    bool wants_own_order;
    // Usually only what is made from weights is computed once and kept. This asks the same for a
    // table that is made from none, such as the roots of a Fourier transform.
    bool is_table;
    bool is_reordering; // a view made by prim_reorder
    // A step from a quantised factor's codes to its values, which only the contraction may take
    // (fuse/factors/quantised.h).
    bool is_decoding;
    // If that step converts frozen integers, the least and the greatest of them. Otherwise NULL.
    const Range *code_range;
    LookupPart lookup;
    bool is_scatter; // these two are as in Update
    bool keeps_order;
    int origin;    // the step of the Program whose operator made it
    bool boundary; // with fusion off: an operator's result, which must be stored
    // A shortcut may be right only while every element of this primitive is smaller than `limit` in
    // magnitude. The primitive is then stored, and checked (target/limits.h). 0 if there is none.
    double limit;
} PrimNode;

// Shortcuts reorder arithmetic on frozen weights, which changes where it overflows. Each choice
// takes fewer than the one before.
typedef enum Shortcuts {
    SHORTCUTS_ALL,      // scales go into weights too (fuse/factors/weights.h)
    SHORTCUTS_WINOGRAD, // ops/image/winograd.h
    SHORTCUTS_NONE
} Shortcuts;

typedef struct Policy Policy;

// Most primitives are pure values. Inputs and updates instead stand for *memory*, whose contents a
// later update overwrites in place. So only views and updates may have them as operands, and once
// an update has used one, nothing else may.
typedef struct PrimGraph {
    Arena *arena;
    ARRAY(PrimNode) nodes;
    Table known;
    Text key; // of the node being made
    // These two are given to new nodes.
    int origin;
    Device device;
    // What lowerings and passes go by.
    const Policy *policy;
    TraitsFinder traits_of;
    Shortcuts shortcuts; // that may be taken
    bool rolls_chains;   // the policy allows them, and the region may be fused
} PrimGraph;

static inline const PrimNode *prim_node(const PrimGraph *g, Prim prim) {
    return &g->nodes.items[prim];
}

static inline DType prim_dtype(const PrimGraph *g, Prim prim) {
    return g->nodes.items[prim].dtype;
}

static inline bool prim_is_uniform(const PrimGraph *g, Prim prim) {
    return g->nodes.items[prim].count == UNIFORM;
}

// Whether the value is the same in every call that the plan will serve.
static inline bool prim_is_fixed(const PrimGraph *g, Prim prim) {
    return g->nodes.items[prim].kind == PRIM_CONSTANT || g->nodes.items[prim].kind == PRIM_SIZE;
}

static inline bool prim_is_memory(const PrimGraph *g, Prim prim) {
    return g->nodes.items[prim].kind == PRIM_INPUT || g->nodes.items[prim].kind == PRIM_UPDATE;
}

static inline const Traits *node_traits(const PrimGraph *g, const PrimNode *node) {
    return g->traits_of(node->device);
}

static inline bool node_applies(const PrimNode *node, Op op) {
    return node->kind == PRIM_APPLY && node->op == op;
}

static inline int64_t node_bytes(const PrimNode *node) {
    return node->count * dtype_size(node->dtype);
}

// Along the joined dimension of a cat.
static inline int64_t cat_start(const PrimNode *cat, int piece) {
    return piece ? cat->ends[piece - 1] : 0;
}

static inline int64_t cat_size(const PrimNode *cat, int piece) {
    return cat->ends[piece] - cat_start(cat, piece);
}

// Each constructor folds constants, simplifies, and reuses an equal primitive. No count is zero:
// empty tensors need no primitives.
Prim prim_constant(PrimGraph *g, DType dtype, Scalar value);
Prim prim_size(PrimGraph *g, int64_t size);
// A PRIM_SIZE of any dtype.
Prim prim_fixed(PrimGraph *g, DType dtype, Scalar value);
Prim prim_scalar(PrimGraph *g, DType dtype, int source, Scalar value);
// A PRIM_SCALAR that each call reads from a tensor's memory.
Prim prim_element(PrimGraph *g, DType dtype, int source, int64_t offset, Scalar value);
Prim prim_input(PrimGraph *g, Device device, DType dtype, int source, int64_t count,
                bool is_frozen);
Prim prim_iota(PrimGraph *g, int64_t count);
// `dtype` is the result's. Operands have one count, or are uniform.
Prim prim_apply(PrimGraph *g, Op op, DType dtype, const Prim *operands);
Prim prim_view(PrimGraph *g, Prim source, const View *view, const Prim *shifts);
// A view that only permutes its source. Elementwise work on it is done on the source instead, and
// permuted afterwards. So the layout that a convolution likes spreads to the next convolution.
Prim prim_reorder(PrimGraph *g, Prim source, const Layout *permutation);
Prim prim_cat(PrimGraph *g, const Prim *pieces, const int64_t *sizes, int piece_count, int64_t rows,
              int64_t length);
Prim prim_reduce(PrimGraph *g, Op op, Prim source, int64_t count, int64_t length);
Prim prim_scan(PrimGraph *g, Op op, Prim source, int64_t count, int64_t length);
// The factors are converted to the accumulation's dtype, which the result has too.
Prim prim_contract(PrimGraph *g, Prim left, Prim right, Contraction sizes, int64_t length,
                   Accumulation accumulation);
// The products that such a contraction would sum, with the `length` of each sum together.
Prim prim_products(PrimGraph *g, Prim left, Prim right, Contraction sizes, int64_t length);

// These always make a new primitive, as prim_input and prim_update do.
Prim prim_seed(PrimGraph *g);
Prim prim_copy(PrimGraph *g, Prim source, int64_t count);
Prim prim_check(PrimGraph *g, Prim failed, Status status, const char *message);

// The primitive's operands are the base, the value, the guard if there is one, and the shifts.
typedef struct Update {
    Prim base; // of `count` elements
    int64_t count;
    Prim value;
    const View *view;
    const Prim *shifts;
    Prim guard; // bools, like the value: nothing is written where it is false. Or NONE
    // A *scatter* may pick an element many times, along the dimensions whose stride is zero. The
    // writes happen in order, and each combines with what is there by `op`, or with OP_COPY
    // replaces it. A device may give up that order (traits.h), unless it is told to keep it.
    bool is_scatter;
    Op op;
    bool keeps_order;
} Update;

Prim prim_update(PrimGraph *g, Update update);

// Gives a float array a `limit`.
void prim_limit(PrimGraph *g, Prim prim, double limit);
// See `wants_own_order` and `is_table`.
void prim_want_own_order(PrimGraph *g, Prim prim);
void prim_mark_table(PrimGraph *g, Prim prim);

// A node like this one, which may be from another graph, with other operands. It is not simplified.
Prim prim_clone(PrimGraph *g, const PrimNode *node, const Prim *operands);
// A pass that rewrites a graph copies it, node by node, to an empty one like it. `moved` says where
// each of the node's operands went. The graph takes on the node's origin and device.
PrimGraph prim_graph_like(const PrimGraph *g);
Prim prim_move(PrimGraph *g, const PrimNode *node, const Prim *moved);

// Appends bytes that are equal when two nodes do the same to their operands.
void prim_describe(const PrimNode *node, Text *bytes);
// The elements of an operand of a contraction, one for each product.
View contraction_view(const PrimNode *node, int operand);
// Whether two updates or views pick the same elements in the same order.
bool prim_same_view(const PrimNode *a, const View *view, const Prim *shifts);
// The shifts among the operands of a view or an update.
const Prim *prim_shifts(const PrimNode *node);
// Whether its elements are those of a 16-bit float, converted and perhaps rearranged.
bool prim_widens(const PrimGraph *g, Prim prim);
// Whether it may be a quantised tensor: a few steps of arithmetic and views lead to it from bytes.
bool prim_is_from_codes(const PrimGraph *g, Prim prim);
// Of an update, or NONE.
Prim prim_guard(const PrimNode *node);

// Extends `marked`, which is by primitive, to all that the marked ones are computed from.
void prim_mark_operands(const PrimGraph *g, bool *marked);
// By primitive, whether it is a root, or some root is computed from it.
const bool *prim_live(const PrimGraph *g, IntArray roots);

// The order in which a lowering makes its primitives depends on the C compiler, and many of them
// are dead. So dumps list only what the wanted ones need, each after its operands, and number them
// anew.
typedef struct PrimListing {
    IntArray order;
    int *numbers; // by primitive: its place in `order`
} PrimListing;

PrimListing prim_listing(Arena *arena, const PrimGraph *g, IntArray wanted);
void prim_graph_print(const PrimGraph *g, PrimListing listing, Text *text);

// Fails with TENON_ERROR_INVALID if types, counts or the rules for memory are broken.
void prim_graph_verify(const PrimGraph *g);
