// Index arithmetic: which element of a primitive a loop needs.
//
// A group starts as one flat loop, with a variable v. A *digit* of v is v / divisor % extent, as
// the tens of a decimal number are v / 10 % 10. An *index* is a constant plus multiples of digits.
//
// A view takes an index apart by its sizes, and puts it together again by its strides. Say that
// v < 1536, and a view has sizes [48, 32] and strides [1, 48]. Its element v lies at
//
//     (v / 32 % 48) * 1 + (v % 32) * 48
//
// A further view only splits and scales those digits, as long as its sizes divide them evenly. So
// any chain of views stays one sum. The digits become the kernel's axes (group.h), and then the sum
// needs no division. Only where sizes do not divide must a kernel divide at run time.
#pragma once

#include "prim/prim.h"

// An index, as the number of its Sum. Equal sums have equal numbers, so `==` compares indices.
typedef int Index;

typedef enum SymbolKind {
    SYMBOL_GROUP,  // the loop over a group's elements
    SYMBOL_INNER,  // the loop of a reduction
    SYMBOL_SUM,    // the value of `index`, whose digits could not be found
    SYMBOL_WINDOW, // `index`, a position in a piece of a cat: out of range in the other pieces
    SYMBOL_DATA    // the element `index` of the primitive `prim`
} SymbolKind;

// A variable that digits are taken from. Its value is in [0, extent).
typedef struct Symbol {
    int64_t extent;
    SymbolKind kind;
    Index index;
    Prim prim;
    int divisions; // how many, one after another, its value takes
} Symbol;

// coefficient * (symbol / divisor % extent)
typedef struct Term {
    int64_t symbol;
    int64_t divisor;
    int64_t extent;
    int64_t coefficient;
} Term;

// Terms stand by symbol, then by rising divisor.
typedef struct Sum {
    int64_t constant;
    ARRAY(Term) terms;
} Sum;

typedef struct Indices {
    Arena *arena;
    const PrimGraph *g;
    ARRAY(Sum) sums;
    ARRAY(Symbol) symbols;
    Table known_sums;
    Table known_symbols;
} Indices;

static inline Sum index_sum(const Indices *x, Index index) {
    return x->sums.items[index];
}

static inline Symbol term_symbol(const Indices *x, const Term *term) {
    return x->symbols.items[term->symbol];
}

static inline bool symbol_is_loop(Symbol symbol) {
    return symbol.kind == SYMBOL_GROUP || symbol.kind == SYMBOL_INNER;
}

Index index_of_sum(Indices *x, Sum sum);
int index_loop_symbol(Indices *x, SymbolKind kind, int64_t extent);
// The variable of a loop.
Index index_loop(Indices *x, SymbolKind kind, int64_t extent);
// a * scale + b
Index index_scale_add(Indices *x, Index a, int64_t scale, Index b);
int index_divisions(const Indices *x, Index index);
void index_bounds(Sum sum, int64_t *low, int64_t *high);

// Where element `at` of a view lies. `shifts` are the view's run-time positions, or NULL.
Index index_view(Indices *x, const View *view, const Prim *shifts, Index at);

// Where the factors of element `at` of a contraction lie in one of its operands.
Index index_factor(Indices *x, const PrimNode *contraction, int operand, Index at);

// The pieces of a cat that element `at` may come from.
typedef struct CatIndex {
    int first;
    int last;
    Index row;
    Index position; // along the joined dimension
    Index within;
} CatIndex;

CatIndex index_cat(Indices *x, const PrimNode *cat, Index at);
Index index_cat_piece(Indices *x, const PrimNode *cat, const CatIndex *parts, int piece);

// Splits the group's loop into the digits that `at` uses and the others. `row` counts through the
// first, and `rest` through the second: if v < 1536 and `at` is v / 32, there are 48 rows, and
// `rest` is v % 32. Fails if `at` uses another symbol, or digits that overlap.
typedef struct RowSplit {
    Index row;
    Index rest;
    int64_t rows;
} RowSplit;

bool index_split_rows(Indices *x, Index at, int64_t group_count, RowSplit *split);
