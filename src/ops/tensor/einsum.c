// einsum. Each operand is given one dimension for each label, those of the result first. Pairs are
// then multiplied as batches of matrices, in eager's order and so with eager's strides.
#include "ops/table/table.h"

#include <string.h>

// Letters are labels by their own codes. The dimensions of an ellipsis are 1, 2, ... from its end.
enum { LABELS = 128 };

typedef struct Term {
    int count;
    int labels[MAX_RANK];
} Term;

typedef struct Equation {
    Term *terms;
    int uses[LABELS];
    int dims[LABELS]; // of each label that is used
    int result_rank;
    int rank;
} Equation;

static bool is_letter(int code) {
    return (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z');
}

static void add_label(Term *term, int label) {
    if (term->count == MAX_RANK)
        unsupported("a term has more than %d dimensions", MAX_RANK);
    term->labels[term->count++] = label;
}

// An ellipsis stands for `hidden` dimensions.
static Term read_term(const char *text, size_t length, int hidden) {
    Term term = {0};
    bool has_ellipsis = false;
    for (size_t i = 0; i < length; i++) {
        if (!has_ellipsis && !strncmp(text + i, "...", 3)) {
            for (int left = hidden; left > 0; left--)
                add_label(&term, left);
            has_ellipsis = true;
            i += 2;
        } else if (is_letter(text[i])) {
            add_label(&term, text[i]);
        } else if (text[i] != ' ') {
            invalid("the equation may have only letters, and one '...' for each operand");
        }
    }
    return term;
}

static void place_label(Equation *e, int label) {
    if (!e->uses[label] || e->dims[label] != NONE)
        return;
    if (e->rank == MAX_RANK)
        unsupported("the equation has more than %d dimensions", MAX_RANK);
    e->dims[label] = e->rank++;
}

// With no arrow, the result has the ellipsis and the letters that appear once.
static void place_labels(Equation *e, const char *arrow) {
    int hidden = 0;
    for (int label = 0; label < LABELS; label++) {
        e->dims[label] = NONE;
        hidden += label <= MAX_RANK && e->uses[label];
    }
    Term result = read_term(arrow ? arrow + 2 : "...", arrow ? strlen(arrow + 2) : 3, hidden);
    if (!arrow)
        for (int label = 'A'; label <= 'z'; label++)
            if (e->uses[label] == 1)
                add_label(&result, label);
    for (int i = 0; i < result.count; i++)
        place_label(e, result.labels[i]);
    if (e->rank != result.count)
        invalid("each label of the result must appear there once, and in some operand");
    e->result_rank = e->rank;
    for (int label = hidden; label > 0; label--)
        place_label(e, label);
    for (int label = 'A'; label <= 'z'; label++)
        place_label(e, label);
}

static Equation read_equation(Builder *b, const char *text, Values operands) {
    Equation e = {.terms = NEW(b->arena, Term, operands.count)};
    const char *arrow = strstr(text, "->");
    const char *end = arrow ? arrow : text + strlen(text);
    for (int i = 0; i < operands.count; i++) {
        const char *comma = memchr(text, ',', (size_t)(end - text));
        size_t length = (size_t)((comma ? comma : end) - text);
        if (!comma != (i == operands.count - 1))
            invalid("the equation must have a term for each of the %d operands", operands.count);
        int rank = rank_of(operands.items[i].tensor);
        e.terms[i] = read_term(text, length, rank - read_term(text, length, 0).count);
        if (e.terms[i].count != rank)
            invalid("operand %d has %d dimensions, but its term has %d", i, rank, e.terms[i].count);
        for (int d = 0; d < rank; d++)
            e.uses[e.terms[i].labels[d]]++;
        text += length + 1;
    }
    place_labels(&e, arrow);
    return e;
}

// A view of x with a dimension for each label of the equation, of size 1 where its term lacks the
// label. A label that the term repeats takes the diagonal.
static Tensor *aligned(Builder *b, const Equation *e, const Term *term, Tensor *x) {
    Layout layout = {.rank = e->rank};
    DimSet seen = 0;
    for (int d = 0; d < e->rank; d++)
        layout.sizes[d] = 1;
    for (int d = 0; d < term->count; d++) {
        int dim = e->dims[term->labels[d]];
        if (seen & DIM_BIT(dim) && layout.sizes[dim] != sizes_of(x)[d])
            invalid("a label is repeated for dimensions that differ, in sizes %s",
                    shape_text(b, x));
        seen |= DIM_BIT(dim);
        layout.sizes[dim] = sizes_of(x)[d];
        layout.strides[dim] += layout_of(x)->strides[d];
    }
    return tensor_view(b, x, &layout, 0);
}

// The dimensions whose size is not 1.
static DimSet own_dims(const Tensor *x) {
    DimSet dims = 0;
    for (int d = 0; d < rank_of(x); d++)
        dims |= sizes_of(x)[d] != 1 ? DIM_BIT(d) : 0;
    return dims;
}

static Tensor *sum_over(Builder *b, Tensor *x, DimSet dims) {
    DType dtype = dtype_is_float(x->dtype) ? x->dtype : TENON_INT64;
    if (!dims)
        return x;
    return cast(b, reduce(b, OP_ADD, round_to(b, x, dtype), dims, KEEP_DIMS), dtype);
}

// The dimensions of three sets in turn, and then the others.
static void order_by_sets(const DimSet *sets, int rank, int *order) {
    int count = 0;
    for (int set = 0; set <= 3; set++)
        for (int d = 0; d < rank; d++)
            if ((set < 3 ? sets[set] : ~(sets[0] | sets[1] | sets[2])) & DIM_BIT(d))
                order[count++] = d;
}

static Tensor *as_matrices(Builder *b, Tensor *x, const DimSet *sets) {
    int order[MAX_RANK];
    order_by_sets(sets, rank_of(x), order);
    Layout sizes = {
        3, {reduced_count(x, sets[0]), reduced_count(x, sets[1]), reduced_count(x, sets[2])}, {0}};
    return reshape(b, permute(b, x, order), sizes);
}

static Tensor *sum_of_products(Builder *b, const Call *c, Tensor *x, Tensor *y, DimSet summed) {
    Layout all = broadcast_sizes(b, (Tensor *[]){x, y}, 2);
    if (!summed)
        return APPLY(b, c, "aten::mul", tensor_value(x), tensor_value(y));
    DimSet batches = own_dims(x) & own_dims(y) & ~summed;
    DimSet rows = own_dims(x) & ~own_dims(y);
    DimSet columns = (DIM_BIT(all.rank) - 1) & ~own_dims(x);
    // The factors change places if that leaves the result's dimensions in order.
    bool is_exchanged = rows && columns && columns < (rows & -rows);
    Tensor *factors[] = {is_exchanged ? y : x, is_exchanged ? x : y};
    DimSet sets[] = {batches, is_exchanged ? columns : rows, is_exchanged ? rows : columns};
    Tensor *left = as_matrices(b, factors[0], (DimSet[]){batches, sets[1], summed});
    Tensor *right = as_matrices(b, factors[1], (DimSet[]){batches, summed, sets[2]});
    int order[MAX_RANK];
    order_by_sets(sets, all.rank, order);
    for (int d = 0; d < all.rank; d++)
        all.sizes[d] = summed & DIM_BIT(d) ? 1 : all.sizes[d];
    Layout layout = layout_in_order(all.rank, all.sizes, order);
    return tensor_view(b, APPLY(b, c, "aten::bmm", tensor_value(left), tensor_value(right)),
                       &layout, 0);
}

static Tensor *take_operand(Builder *b, Value operands, int64_t position) {
    if (position < 0 || position >= operands.list->items.count)
        invalid("the path names an operand that does not exist");
    return list_remove(b, operands.list, (int)position).tensor;
}

// A dimension is summed as soon as no other operand has it.
static Tensor *multiply_pair(Builder *b, const Call *c, Value operands, const int64_t *pair,
                             DimSet summable) {
    Tensor *y = take_operand(b, operands, max_int(pair[0], pair[1]));
    Tensor *x = take_operand(b, operands, min_int(pair[0], pair[1]));
    EACH (const Value, other, operands.list->items)
        summable &= ~own_dims(other->tensor);
    DimSet shared = own_dims(x) & own_dims(y);
    x = sum_over(b, x, summable & own_dims(x) & ~shared);
    y = sum_over(b, y, summable & own_dims(y) & ~shared);
    return sum_of_products(b, c, x, y, summable & shared);
}

// Without a path, each product is multiplied by the next operand.
static Tensor *lower_einsum(Builder *b, const Call *c) {
    Values given = items_argument(b, c, "tensors");
    Ints path = ints_argument(b, c, "path");
    if (!given.count || (is_given(c, "path") && path.count != 2 * (given.count - 1)))
        invalid("needs some operands, and in its path a pair for each product");
    Equation e = read_equation(b, string_argument(c, "equation"), given);
    DimSet summable = DIM_BIT(e.rank) - DIM_BIT(e.result_rank);
    Value operands = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i < given.count; i++)
        list_append(b, operands.list,
                    tensor_value(aligned(b, &e, &e.terms[i], given.items[i].tensor)));
    for (int i = 0; i < given.count - 1; i++) {
        const int64_t *pair = path.count ? &path.items[2 * (int64_t)i] : (int64_t[]){0, 1};
        Tensor *product = multiply_pair(b, c, operands, pair, summable);
        list_insert(b, operands.list, path.count ? operands.list->items.count : 0,
                    tensor_value(product));
    }
    Tensor *result = operands.list->items.items[0].tensor;
    return drop_dims(b, given.count > 1 ? result : sum_over(b, result, summable), summable);
}

// clang-format off
const Operator EINSUM_OPERATORS[] = {
    {"einsum(str equation, items_aliased Tensor[] tensors, int[]? path=None)", .lower = lower_einsum},
    {0},
};
// clang-format on
