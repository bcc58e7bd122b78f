// Every sum is put in one normal form and kept in a table. All else rests on `divide`, which finds
// a sum's quotient and remainder as two more sums.
#include "fuse/index.h"

#include <stdlib.h>

static void add_term(Indices *x, Sum *sum, Term term) {
    if (term.extent > 1 && term.coefficient != 0)
        PUSH(x->arena, sum->terms, term);
}

static void add_scaled(Indices *x, Sum *sum, Sum other, int64_t scale) {
    sum->constant += other.constant * scale;
    EACH (const Term, term, other.terms)
        add_term(x, sum,
                 (Term){term->symbol, term->divisor, term->extent, term->coefficient * scale});
}

static int compare_terms(const void *left, const void *right) {
    const Term *a = left;
    const Term *b = right;
    int64_t order = a->symbol - b->symbol;
    order = order ? order : a->divisor - b->divisor;
    order = order ? order : a->extent - b->extent;
    return (order > 0) - (order < 0);
}

// Adds up equal digits, and joins neighbours again: v % 8 + 8 * (v / 8 % 4) is v % 32.
static bool absorb(Term *low, const Term *high) {
    if (low->symbol != high->symbol)
        return false;
    if (low->divisor == high->divisor && low->extent == high->extent)
        low->coefficient += high->coefficient;
    else if (low->divisor * low->extent == high->divisor &&
             low->coefficient * low->extent == high->coefficient)
        low->extent *= high->extent;
    else
        return false;
    return true;
}

Index index_of_sum(Indices *x, Sum sum) {
    // The key is the constant, as a term, and then the terms.
    Term *key = NEW(x->arena, Term, sum.terms.count + 1);
    key[0].coefficient = sum.constant;
    int count = 0;
    if (sum.terms.count > 1)
        qsort(sum.terms.items, (size_t)sum.terms.count, sizeof(Term), compare_terms);
    EACH (const Term, term, sum.terms) {
        if (!count || !absorb(&key[count], term))
            key[++count] = *term;
        count -= key[count].coefficient == 0;
    }
    int *known = table_place(x->arena, &x->known_sums, key, (size_t)(count + 1) * sizeof(Term));
    if (*known == NONE) {
        PUSH(x->arena, x->sums, (Sum){sum.constant, {key + 1, count, count}});
        *known = x->sums.count - 1;
    }
    return *known;
}

int index_divisions(const Indices *x, Index index) {
    Sum sum = index_sum(x, index);
    int divisions = 0;
    EACH (const Term, term, sum.terms)
        divisions = (int)max_int(divisions, term_symbol(x, term).divisions);
    return divisions;
}

static int find_symbol(Indices *x, Symbol symbol) {
    if (symbol.kind == SYMBOL_SUM || symbol.kind == SYMBOL_WINDOW)
        symbol.divisions = index_divisions(x, symbol.index) + (symbol.kind == SYMBOL_SUM);
    int *known = table_place(x->arena, &x->known_symbols, &symbol, sizeof symbol);
    if (*known == NONE) {
        PUSH(x->arena, x->symbols, symbol);
        *known = x->symbols.count - 1;
    }
    return *known;
}

static void add_symbol(Indices *x, Sum *sum, Symbol symbol, int64_t coefficient) {
    add_term(x, sum, (Term){find_symbol(x, symbol), 1, symbol.extent, coefficient});
}

int index_loop_symbol(Indices *x, SymbolKind kind, int64_t extent) {
    return find_symbol(x, (Symbol){extent, kind, NONE, NONE, 0});
}

Index index_loop(Indices *x, SymbolKind kind, int64_t extent) {
    Sum sum = {0};
    add_term(x, &sum, (Term){index_loop_symbol(x, kind, extent), 1, extent, 1});
    return index_of_sum(x, sum);
}

Index index_scale_add(Indices *x, Index a, int64_t scale, Index b) {
    Sum sum = {0};
    add_scaled(x, &sum, index_sum(x, a), scale);
    add_scaled(x, &sum, index_sum(x, b), 1);
    return index_of_sum(x, sum);
}

void index_bounds(Sum sum, int64_t *low, int64_t *high) {
    *low = *high = sum.constant;
    EACH (const Term, term, sum.terms)
        *(term->coefficient < 0 ? low : high) += term->coefficient * (term->extent - 1);
}

// Divides term by term. A term whose coefficient is a multiple of the divisor goes to the quotient.
// A digit that spans the divisor is cut in two: divided by 8, v % 32 gives v / 8 % 4 to the
// quotient and v % 8 to the remainder. Any other term stays in the remainder.
static void sort_terms(Indices *x, Sum sum, int64_t divisor, Sum *quotient, Sum *remainder) {
    EACH (const Term, term, sum.terms) {
        int64_t size = llabs(term->coefficient);
        int64_t cut = divisor / size;
        if (size % divisor == 0) {
            add_term(
                x, quotient,
                (Term){term->symbol, term->divisor, term->extent, term->coefficient / divisor});
        } else if (divisor % size == 0 && term->extent % cut == 0) {
            add_term(x, remainder, (Term){term->symbol, term->divisor, cut, term->coefficient});
            add_term(x, quotient,
                     (Term){term->symbol, term->divisor * cut, term->extent / cut,
                            term->coefficient / size});
        } else {
            add_term(x, remainder, *term);
        }
    }
}

// Replaces `sum` by its quotient, and returns its remainder. If the terms that are left over can
// add up to the divisor or more, their total becomes a symbol, which the kernel must divide at run
// time.
static Sum divide(Indices *x, Sum *sum, int64_t divisor) {
    Sum quotient = {0};
    Sum remainder = {.constant = sum->constant};
    sort_terms(x, *sum, divisor, &quotient, &remainder);
    int64_t low;
    int64_t high;
    index_bounds(remainder, &low, &high);
    quotient.constant = low / divisor - (low % divisor < 0);
    remainder.constant -= quotient.constant * divisor;
    high -= quotient.constant * divisor;
    if (high >= divisor) {
        Symbol carry = {high + 1, SYMBOL_SUM, index_of_sum(x, remainder), NONE, 0};
        int symbol = find_symbol(x, carry);
        remainder = (Sum){0};
        add_term(x, &remainder, (Term){symbol, 1, divisor, 1});
        add_term(x, &quotient, (Term){symbol, divisor, high / divisor + 1, 1});
    }
    *sum = quotient;
    return remainder;
}

Index index_view(Indices *x, const View *view, const Prim *shifts, Index at) {
    const Layout *layout = &view->layout;
    Sum rest = index_sum(x, at);
    Sum sum = {.constant = view->offset};
    for (int d = layout->rank - 1; d >= 0; d--)
        add_scaled(x, &sum, d ? divide(x, &rest, layout->sizes[d]) : rest, layout->strides[d]);
    int shift_count = shifts ? view->shift_count : 0;
    for (int i = 0; i < shift_count; i++) {
        Index element = prim_is_uniform(x->g, shifts[i]) ? index_of_sum(x, (Sum){0}) : at;
        Symbol shift = {view->shifts[i].extent, SYMBOL_DATA, element, shifts[i], 0};
        add_symbol(x, &sum, shift, view->shifts[i].stride);
    }
    return index_of_sum(x, sum);
}

Index index_factor(Indices *x, const PrimNode *contraction, int operand, Index at) {
    View view = contraction_view(contraction, operand);
    Index inner = index_loop(x, SYMBOL_INNER, contraction->length);
    return index_view(x, &view, NULL, index_scale_add(x, at, contraction->length, inner));
}

CatIndex index_cat(Indices *x, const PrimNode *cat, Index at) {
    int64_t total = cat->ends[cat->operand_count - 1];
    Sum rest = index_sum(x, at);
    Sum within = divide(x, &rest, cat->length);
    bool one_row = cat->count == total * cat->length;
    Sum position = one_row ? rest : divide(x, &rest, total);
    CatIndex parts = {.row = index_of_sum(x, one_row ? (Sum){0} : rest),
                      .position = index_of_sum(x, position),
                      .within = index_of_sum(x, within)};
    int64_t low;
    int64_t high;
    index_bounds(position, &low, &high);
    while (parts.last < cat->operand_count - 1 && cat->ends[parts.last] <= high) {
        parts.first += cat->ends[parts.last] <= low;
        parts.last++;
    }
    return parts;
}

Index index_cat_piece(Indices *x, const PrimNode *cat, const CatIndex *parts, int piece) {
    int64_t size = cat_size(cat, piece);
    Sum position = {.constant = -cat_start(cat, piece)};
    add_scaled(x, &position, index_sum(x, parts->position), 1);
    Sum sum = {0};
    add_scaled(x, &sum, index_sum(x, parts->row), size * cat->length);
    add_scaled(x, &sum, index_sum(x, parts->within), 1);
    if (parts->first == parts->last)
        add_scaled(x, &sum, position, cat->length);
    else
        add_symbol(x, &sum, (Symbol){size, SYMBOL_WINDOW, index_of_sum(x, position), NONE, 0},
                   cat->length);
    return index_of_sum(x, sum);
}

bool index_split_rows(Indices *x, Index at, int64_t group_count, RowSplit *split) {
    int group = index_loop_symbol(x, SYMBOL_GROUP, group_count);
    Sum sum = index_sum(x, at);
    Sum row = {0};
    Sum rest = {0};
    int64_t rows = 1;
    int64_t reached = 1;
    EACH (const Term, term, sum.terms) {
        if (term->symbol != group || term->divisor % reached)
            return false;
        add_term(x, &rest, (Term){group, reached, term->divisor / reached, reached / rows});
        add_term(x, &row, (Term){group, term->divisor, term->extent, rows});
        rows *= term->extent;
        reached = term->divisor * term->extent;
    }
    if (group_count % reached)
        return false;
    add_term(x, &rest, (Term){group, reached, group_count / reached, reached / rows});
    *split = (RowSplit){index_of_sum(x, row), index_of_sum(x, rest), rows};
    return true;
}
