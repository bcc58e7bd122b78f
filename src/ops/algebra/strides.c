// Eager's rules for sizes and strides: broadcasting, the layout of an elementwise result, memory
// formats, and when a reshape can be a view.
#include "ops/algebra/strides.h"

#include <inttypes.h>

const char *ints_text(Builder *b, const int64_t *ints, int count) {
    return arena_print_ints(b->arena, ints, count);
}

const char *sizes_text(Builder *b, const Layout *layout) {
    return ints_text(b, layout->sizes, layout->rank);
}

const char *shape_text(Builder *b, const Tensor *x) {
    return ints_text(b, sizes_of(x), rank_of(x));
}

Layout checked_layout(int rank, const int64_t *sizes) {
    if (rank > MAX_RANK)
        unsupported("the result would have %d dimensions; the limit is %d", rank, MAX_RANK);
    if (!layout_is_possible(rank, sizes, NULL))
        invalid("the result would have a negative size or more than 2^48 elements");
    return layout_row_major(rank, sizes);
}

Layout resized(const Tensor *x, int dim, int64_t size) {
    Layout layout = *layout_of(x);
    layout.sizes[dim] = size;
    return checked_layout(layout.rank, layout.sizes);
}

Layout reduced_sizes(const Tensor *x, DimSet dims) {
    int64_t sizes[MAX_RANK] = {0};
    for (int d = 0; d < rank_of(x); d++)
        sizes[d] = dims & DIM_BIT(d) ? 1 : sizes_of(x)[d];
    return layout_row_major(rank_of(x), sizes);
}

static Layout broadcast_pair(Builder *b, const Layout *left, const Layout *right, Status status,
                             const char *preface) {
    Layout both = {.rank = (int)max_int(left->rank, right->rank)};
    for (int d = both.rank - 1, i = left->rank - 1, j = right->rank - 1; d >= 0; d--, i--, j--) {
        int64_t first = i >= 0 ? left->sizes[i] : 1;
        int64_t second = j >= 0 ? right->sizes[j] : 1;
        if (first != second && first != 1 && second != 1)
            fail(status,
                 "%ssizes %s and %s do not broadcast (dimension %d: %" PRId64 " and %" PRId64 ")",
                 preface, sizes_text(b, left), sizes_text(b, right), d, first, second);
        both.sizes[d] = first == 1 ? second : first;
    }
    return both;
}

Layout broadcast_or_fail(Builder *b, Tensor *const *operands, int count, Status status,
                         const char *preface) {
    Layout all = {0};
    for (int i = 0; i < count; i++)
        if (operands[i])
            all = broadcast_pair(b, &all, layout_of(operands[i]), status, preface);
    return checked_layout(all.rank, all.sizes);
}

Layout broadcast_sizes(Builder *b, Tensor *const *operands, int count) {
    return broadcast_or_fail(b, operands, count, TENON_ERROR_INVALID, "");
}

bool broadcasts_to(Builder *b, Tensor *x, Tensor *target) {
    Layout both = broadcast_sizes(b, (Tensor *[]){x, target}, 2);
    return layout_same_sizes(&both, layout_of(target));
}

// Positive if dimension `inner` should go outside `outer`, and negative if not. The first operand
// whose strides tell decides; one that is broadcast along either cannot tell. Zero if none can.
static int compare_dimensions(const Layout *operands, int count, int inner, int outer) {
    for (int i = 0; i < count; i++) {
        int64_t first = operands[i].strides[inner];
        int64_t second = operands[i].strides[outer];
        if (first && second && first != second)
            return first > second ? 1 : -1;
        if (first && second && operands[i].sizes[inner] > operands[i].sizes[outer])
            return 1;
    }
    return 0;
}

// Orders the dimensions as eager does: by an insertion sort from the innermost out, in which a
// dimension moves past those that it ties with only to change places with one beyond them.
static Layout layout_by_strides(const Layout *operands, int count) {
    int rank = operands[0].rank;
    int order[MAX_RANK];
    for (int d = 0; d < MAX_RANK; d++)
        order[d] = d;
    for (int next = rank - 2; next >= 0; next--) {
        for (int moving = next, other = next + 1; other < rank; other++) {
            int comparison = compare_dimensions(operands, count, order[other], order[moving]);
            if (comparison < 0)
                break;
            if (comparison > 0) {
                int displaced = order[other];
                order[other] = order[moving];
                order[moving] = displaced;
                moving = other;
            }
        }
    }
    return layout_in_order(rank, operands[0].sizes, order);
}

Layout elementwise_layout(Builder *b, Tensor *const *operands, int count) {
    Layout sizes = broadcast_sizes(b, operands, count);
    if (sizes.rank < 2)
        return sizes;
    Layout *wide = NEW(b->arena, Layout, count);
    int present = 0;
    bool contiguous = true;
    bool is_channels_last = true;
    bool alike = true;
    for (int i = 0; i < count; i++) {
        if (!operands[i])
            continue;
        const Layout *own = layout_of(operands[i]);
        bool whole = layout_same_sizes(own, &sizes);
        wide[present++] = broadcast_layout(own, sizes.rank, sizes.sizes);
        contiguous &= whole && layout_is_contiguous(own);
        is_channels_last &= whole && layout_has_format(own, FORMAT_CHANNELS_LAST);
        alike &= whole && layout_equal(own, &wide[0]);
    }
    if (contiguous || is_channels_last)
        return contiguous ? sizes : layout_in_format(&sizes, FORMAT_CHANNELS_LAST);
    return alike && layout_is_dense(&wide[0]) ? wide[0] : layout_by_strides(wide, present);
}

// Row-major order, except that `dim` comes last.
static void order_with_innermost(int rank, int dim, int *order) {
    for (int d = 0; d < MAX_RANK; d++)
        order[d] = d == rank - 1 ? dim : d + (d >= dim);
}

Layout layout_with_innermost(const Layout *sizes, int dim) {
    int order[MAX_RANK];
    order_with_innermost(sizes->rank, dim, order);
    return layout_in_order(sizes->rank, sizes->sizes, order);
}

Layout channels_last(const Layout *sizes) {
    return layout_with_innermost(sizes, 1);
}

// The order of the dimensions in memory. False if the format needs another rank.
static bool format_order(int rank, MemoryFormat format, int *order) {
    bool is_channels_last = format == FORMAT_CHANNELS_LAST || format == FORMAT_CHANNELS_LAST_3D;
    order_with_innermost(rank, is_channels_last ? 1 : rank - 1, order);
    return !is_channels_last || rank == (format == FORMAT_CHANNELS_LAST ? 4 : 5);
}

Layout layout_in_format(const Layout *like, MemoryFormat format) {
    int order[MAX_RANK];
    if (format == FORMAT_PRESERVE)
        return layout_is_dense(like) ? *like : layout_by_strides(like, 1);
    if (!format_order(like->rank, format, order))
        invalid("a tensor of rank %d cannot have this channels-last format", like->rank);
    return layout_in_order(like->rank, like->sizes, order);
}

Layout layout_like(const Tensor *x) {
    return layout_in_format(layout_of(x), FORMAT_PRESERVE);
}

Layout layout_in_order_of(const Tensor *x, Layout sizes) {
    int order[MAX_RANK];
    layout_memory_order(layout_of(x), order);
    return layout_in_order(sizes.rank, checked_layout(sizes.rank, sizes.sizes).sizes, order);
}

bool layout_has_format(const Layout *layout, MemoryFormat format) {
    int order[MAX_RANK];
    if (!format_order(layout->rank, format, order))
        return false;
    Layout permuted = layout_permute(layout, order);
    return layout_is_contiguous(&permuted);
}

MemoryFormat suggested_format(const Layout *layout) {
    MemoryFormat format = layout->rank == 4 ? FORMAT_CHANNELS_LAST : FORMAT_CHANNELS_LAST_3D;
    int order[MAX_RANK];
    if (!format_order(layout->rank, format, order) || !layout->strides[1] || !layout_count(layout))
        return FORMAT_CONTIGUOUS;
    int64_t reached = 0;
    for (int i = layout->rank - 1; i >= 0; i--) {
        // With one channel and one pixel the formats coincide, and contiguous wins.
        if (layout->strides[order[i]] < reached || (i == 0 && reached == layout->strides[1]))
            return FORMAT_CONTIGUOUS;
        reached = layout->strides[order[i]] * layout->sizes[order[i]];
    }
    return format;
}

void add_dimension(Layout *layout, int64_t size, int64_t stride) {
    layout->sizes[layout->rank] = size;
    layout->strides[layout->rank++] = stride;
}

Layout layout_without(const Layout *layout, DimSet dims) {
    Layout rest = {0};
    for (int d = 0; d < layout->rank; d++)
        if (!(dims & DIM_BIT(d)))
            add_dimension(&rest, layout->sizes[d], layout->strides[d]);
    return rest;
}

Layout layout_with_dimension(const Layout *layout, int dim) {
    Layout wider = *layout;
    if (layout->rank == MAX_RANK)
        unsupported("the result would have more than %d dimensions", MAX_RANK);
    for (int d = wider.rank++; d > dim; d--) {
        wider.sizes[d] = layout->sizes[d - 1];
        wider.strides[d] = layout->strides[d - 1];
    }
    wider.sizes[dim] = 1;
    wider.strides[dim] = dim < layout->rank ? layout->sizes[dim] * layout->strides[dim] : 1;
    return wider;
}

// From the last dimension back, this finds each run of dimensions that steps through memory as one
// dimension would. There is a view if whole dimensions of the target cover each run exactly.
bool restride(const Layout *layout, Layout *target) {
    if (layout_count(layout) == 0 || layout->rank == 0) {
        *target = layout_same_sizes(layout, target) ? *layout
                                                    : layout_row_major(target->rank, target->sizes);
        return true;
    }
    int next = target->rank - 1;
    for (int d = layout->rank - 1; d >= 0;) {
        int64_t stride = layout->strides[d];
        int64_t run = layout->sizes[d--];
        while (d >= 0 && (layout->sizes[d] == 1 || layout->strides[d] == run * stride))
            run *= layout->sizes[d--];
        int64_t covered = 1;
        while (next >= 0 && (covered < run || target->sizes[next] == 1)) {
            target->strides[next] = covered * stride;
            covered *= target->sizes[next--];
        }
        if (covered != run)
            return false;
    }
    return true;
}
