// Follows one element back through the primitives, and repeats their work on uniform ones.
#include "value/known.h"

enum {
    // Enough for a few operations on each element of the longest list of sizes or pads.
    STEPS_PER_ELEMENT = 48,
    // That list is the pads, with two for each dimension.
    MOST_FOLDED = 2 * MAX_RANK,
    // Reading a larger constant could mean unpacking a weight.
    LARGEST_READ = 1 << 12
};

typedef struct Search {
    Builder *b;
    Knowledge knowledge;
    int64_t steps; // that are left
} Search;

static Prim element_of(Search *s, Prim prim, int64_t position);

static Prim element_of_input(Search *s, const PrimNode *node, int64_t position) {
    Builder *b = s->b;
    const Source *source = &b->sources.items[node->source];
    if (node->count > LARGEST_READ ||
        (!source->constant && (s->knowledge == FIXED_ONLY || source->device != TENON_CPU)))
        return NONE;
    const char *elements = source_elements(b, node->source);
    if (!elements)
        return NONE;
    Scalar value = scalar_load(node->dtype, elements, position);
    return source->constant ? prim_fixed(&b->prims, node->dtype, value)
                            : prim_element(&b->prims, node->dtype, node->source, position, value);
}

static Prim element_of_view(Search *s, Prim source, const View *view, const Prim *shifts,
                            int64_t position) {
    int64_t offset = view->offset + layout_offset(&view->layout, position);
    for (int i = 0; i < view->shift_count; i++) {
        Prim shift = element_of(s, shifts[i], position);
        if (shift == NONE || !prim_is_fixed(&s->b->prims, shift))
            return NONE;
        offset += prim_node(&s->b->prims, shift)->value.i64 * view->shifts[i].stride;
    }
    return element_of(s, source, offset);
}

static Prim element_of_apply(Search *s, const PrimNode *node, int64_t position) {
    Prim operands[MAX_ARITY] = {0};
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = element_of(s, node->operands[i], position);
        if (operands[i] == NONE)
            return NONE;
    }
    return prim_apply(&s->b->prims, node->op, node->dtype, operands);
}

static Prim element_of_cat(Search *s, const PrimNode *cat, int64_t position) {
    int64_t width = cat->ends[cat->operand_count - 1];
    int64_t row = position / cat->length / width;
    int64_t along = position / cat->length % width;
    int piece = 0;
    while (cat->ends[piece] <= along)
        piece++;
    int64_t within = row * cat_size(cat, piece) + along - cat_start(cat, piece);
    return element_of(s, cat->operands[piece], within * cat->length + position % cat->length);
}

// Floats are left to kernels, which add them up more exactly, and so are long runs.
static Prim total_of(Search *s, const PrimNode *node, int64_t first, int64_t last) {
    if (dtype_is_float(node->dtype) || last - first >= MOST_FOLDED)
        return NONE;
    Prim total = element_of(s, node->operands[0], first);
    for (int64_t i = first + 1; i <= last; i++) {
        Prim next = total == NONE ? NONE : element_of(s, node->operands[0], i);
        if (next == NONE)
            return NONE;
        total = apply_binary(s->b, node->op, total, next);
    }
    return total;
}

static Prim element_of(Search *s, Prim prim, int64_t position) {
    const PrimNode node = *prim_node(&s->b->prims, prim); // the array may move
    if (--s->steps < 0 || (s->knowledge == FIXED_ONLY && !node.is_frozen &&
                           node.kind != PRIM_INPUT && node.kind != PRIM_VIEW))
        return NONE;
    switch (node.kind) {
    case PRIM_CONSTANT:
    case PRIM_SIZE:
    case PRIM_SCALAR: return prim;
    case PRIM_INPUT: return element_of_input(s, &node, position);
    case PRIM_IOTA: return prim_size(&s->b->prims, position);
    case PRIM_APPLY: return element_of_apply(s, &node, position);
    case PRIM_VIEW:
        return element_of_view(s, node.operands[0], node.view, prim_shifts(&node), position);
    case PRIM_CAT: return element_of_cat(s, &node, position);
    case PRIM_REDUCE:
        return total_of(s, &node, position * node.length, (position + 1) * node.length - 1);
    case PRIM_SCAN: return total_of(s, &node, position - position % node.length, position);
    case PRIM_SEED:
    case PRIM_CONTRACT:
    case PRIM_UPDATE:
    case PRIM_CHECK: break;
    }
    return NONE;
}

const Prim *known_elements(Builder *b, const Tensor *x, Knowledge knowledge) {
    int64_t count = count_of(x);
    if (count > LARGEST_READ || dtype_is_complex(x->dtype))
        return NULL;
    Search s = {b, knowledge, (count + MOST_FOLDED) * STEPS_PER_ELEMENT};
    Prim *elements = NEW(b->arena, Prim, count + 1);
    for (int64_t i = 0; i < count; i++) {
        elements[i] = element_of_view(&s, x->storage->version, &x->view, x->shifts, i);
        if (elements[i] == NONE)
            return NULL;
    }
    return elements;
}

const Prim *needed_elements(Builder *b, const Tensor *x) {
    if (count_of(x) > LARGEST_READ)
        unsupported("the values of more than %d elements are needed", LARGEST_READ);
    const Prim *elements = known_elements(b, x, FROM_INPUTS);
    if (elements)
        return elements;
    b->needs_data = true;
    unsupported("the values of a tensor are needed");
}

Tensor *tensor_of_elements(Builder *b, const Prim *elements, const Layout *layout) {
    int count = (int)layout_count(layout);
    int64_t *sizes = NEW(b->arena, int64_t, count);
    bool are_equal = true;
    for (int i = 0; i < count; i++) {
        sizes[i] = 1;
        are_equal &= elements[i] == elements[0];
    }
    return tensor_create(
        b, are_equal ? elements[0] : prim_cat(&b->prims, elements, sizes, count, 1, 1), layout);
}

Tensor *folded(Builder *b, Tensor *x) {
    if (!b->is_onnx)
        return x;
    // Several floats are more likely a small weight, which a kernel would rather load than choose
    // from.
    int64_t most = dtype_is_float(x->dtype) ? 1 : MOST_FOLDED;
    if (!count_of(x) || count_of(x) > most || prim_is_uniform(&b->prims, x->storage->version) ||
        x->storage->source != NONE)
        return x;
    const Prim *elements = known_elements(b, x, FIXED_ONLY);
    Layout layout = row_major_like(x);
    return elements ? tensor_of_elements(b, elements, &layout) : x;
}
