#include "ops/algebra/strides.h"

#include <inttypes.h>

const char *sizes_text(Builder *b, const Layout *layout) {
    Text text = {.arena = b->arena};
    text_print_ints(&text, layout->sizes, layout->rank);
    return text_string(&text);
}

Layout checked_layout(int rank, const int64_t *sizes) {
    if (rank > MAX_RANK)
        unsupported("the result would have %d dimensions; the limit is %d", rank, MAX_RANK);
    if (!layout_is_possible(rank, sizes, NULL))
        invalid("the result would have a negative size or more than 2^48 elements");
    return layout_row_major(rank, sizes);
}

static Layout broadcast_pair(Builder *b, const Layout *left, const Layout *right) {
    Layout both = {.rank = (int)max_int(left->rank, right->rank)};
    for (int d = both.rank - 1, i = left->rank - 1, j = right->rank - 1; d >= 0; d--, i--, j--) {
        int64_t first = i >= 0 ? left->sizes[i] : 1;
        int64_t second = j >= 0 ? right->sizes[j] : 1;
        if (first != second && first != 1 && second != 1)
            invalid("sizes %s and %s do not broadcast (dimension %d: %" PRId64 " and %" PRId64 ")",
                    sizes_text(b, left), sizes_text(b, right), d, first, second);
        both.sizes[d] = first == 1 ? second : first;
    }
    return both;
}

Layout broadcast_sizes(Builder *b, Tensor *const *operands, int count) {
    Layout all = {0};
    for (int i = 0; i < count; i++)
        if (operands[i])
            all = broadcast_pair(b, &all, layout_of(operands[i]));
    return checked_layout(all.rank, all.sizes);
}

// Positive if dimension `inner` should go outside `outer`, negative if not, and zero if no operand
// has a view on it.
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

// An insertion sort from the innermost dimension out, which steps over ties without settling them.
static Layout layout_like(const Layout *operands, int count) {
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
    bool channels_last = true;
    bool alike = true;
    for (int i = 0; i < count; i++) {
        if (!operands[i])
            continue;
        const Layout *own = layout_of(operands[i]);
        bool whole = layout_same_sizes(own, &sizes);
        wide[present++] = broadcast_layout(own, sizes.rank, sizes.sizes);
        contiguous &= whole && layout_is_contiguous(own);
        channels_last &= whole && layout_has_format(own, FORMAT_CHANNELS_LAST);
        alike &= whole && layout_equal(own, &wide[0]);
    }
    if (contiguous || channels_last)
        return contiguous ? sizes : layout_in_format(&sizes, FORMAT_CHANNELS_LAST);
    return alike && layout_is_dense(&wide[0]) ? wide[0] : layout_like(wide, present);
}

// The order of the dimensions in memory. False if the format needs another rank.
static bool format_order(int rank, MemoryFormat format, int *order) {
    bool channels_last = format == FORMAT_CHANNELS_LAST || format == FORMAT_CHANNELS_LAST_3D;
    for (int d = 0; d < MAX_RANK; d++)
        order[d] = !channels_last || d == 0 ? d : d == rank - 1 ? 1 : d + 1;
    return !channels_last || rank == (format == FORMAT_CHANNELS_LAST ? 4 : 5);
}

Layout layout_in_format(const Layout *like, MemoryFormat format) {
    int order[MAX_RANK];
    if (format == FORMAT_PRESERVE)
        return layout_is_dense(like) ? *like : layout_like(like, 1);
    if (!format_order(like->rank, format, order))
        invalid("a tensor of rank %d cannot have this channels-last format", like->rank);
    return layout_in_order(like->rank, like->sizes, order);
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

// Each run of dimensions that could be one dimension must be covered by whole new dimensions.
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
        for (; next >= 0 && (covered < run || target->sizes[next] == 1); next--) {
            target->strides[next] = covered * stride;
            covered *= target->sizes[next];
        }
        if (covered != run)
            return false;
    }
    return true;
}
