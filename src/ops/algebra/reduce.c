// Reductions over any set of dimensions. A view brings those dimensions innermost, which is all
// that the primitive handles; the kernel still walks memory in whatever order is best.
//
// Only a reduction's results are computed in parallel. Where they are few and the work is large, it
// is done in two steps: each block of a row, and then the blocks' totals. The blocks depend on the
// shape alone, so no sum depends on the number of threads.
#include "ops/algebra/algebra.h"

#include "value/known.h"

#include <assert.h>

// A block within one dimension is a multiple of this, so that it is whole vectors.
enum { BLOCK_UNIT = 64 };

int64_t reduced_count(const Tensor *x, DimSet dims) {
    int64_t count = 1;
    for (int d = 0; d < rank_of(x); d++)
        count *= dims & DIM_BIT(d) ? sizes_of(x)[d] : 1;
    return count;
}

// Reduces `blocks` runs of `length` elements, from `start` on, in each of `count` rows. The result
// is [blocks, count].
static Prim reduce_blocks(Builder *b, Op op, Prim rows, int64_t count, int64_t row, int64_t start,
                          int64_t blocks, int64_t length) {
    View view = {{3, {blocks, count, length}, {length, row, 1}}, .offset = start};
    return prim_reduce(&b->prims, op, prim_view(&b->prims, rows, &view, NULL), blocks * count,
                       length);
}

// A block is a multiple of `unit`, so that it takes whole inner dimensions.
static Prim reduce_in_two_steps(Builder *b, Op op, Prim rows, int64_t count, int64_t length,
                                int64_t block, int64_t unit) {
    assert(unit > 0);
    block = round_up(block, unit);
    int64_t blocks = (length - (b->prims.policy->always_leaves_a_rest ? 2 * unit : 0)) / block;
    if (blocks < 2)
        return prim_reduce(&b->prims, op, rows, count, length);
    Prim partial = reduce_blocks(b, op, rows, count, length, 0, blocks, block);
    View by_row = {{2, {count, blocks}, {1, count}}, .offset = 0};
    Prim total =
        prim_reduce(&b->prims, op, prim_view(&b->prims, partial, &by_row, NULL), count, blocks);
    if (blocks * block == length)
        return total;
    Prim rest =
        reduce_blocks(b, op, rows, count, length, blocks * block, 1, length - blocks * block);
    return apply_binary(b, op, total, rest);
}

// A block is normally whole slices of the outermost reduced dimension. If that has only 2 or 3,
// there are too few blocks for a device with many threads. This takes the inner dimensions whole
// while they fit in `most`, and then as large a divisor of the next as fits.
static int64_t smaller_unit(const Tensor *x, const int *order, int64_t most) {
    int64_t unit = 1;
    int d = rank_of(x) - 1;
    while (d > 0 && unit * sizes_of(x)[order[d]] <= most)
        unit *= sizes_of(x)[order[d--]];
    int64_t divisor = most / unit;
    while (sizes_of(x)[order[d]] % divisor)
        divisor--;
    return unit * divisor;
}

// Reads x with the kept dimensions first, and then the reduced ones in the order of its memory.
static Prim reduce_elements(Builder *b, Op op, Tensor *x, DimSet dims) {
    int memory[MAX_RANK];
    int order[MAX_RANK] = {0};
    int placed = 0;
    layout_memory_order(layout_of(x), memory);
    for (int d = 0; d < rank_of(x); d++)
        if (!(dims & DIM_BIT(d)))
            order[placed++] = d;
    int64_t outermost = 1;     // the size of the first reduced dimension that is not 1
    bool is_along_rows = true; // whether neighbours in memory go into the same result
    for (int i = 0; i < rank_of(x); i++) {
        bool is_reduced = dims & DIM_BIT(memory[i]);
        if (is_reduced)
            order[placed++] = memory[i];
        if (is_reduced && outermost == 1)
            outermost = sizes_of(x)[memory[i]];
        if (sizes_of(x)[memory[i]] > 1)
            is_along_rows = is_reduced;
    }
    Layout in_order = layout_in_order(rank_of(x), sizes_of(x), order);
    Prim rows = tensor_read(b, x, &in_order);
    int64_t length = reduced_count(x, dims);
    int64_t count = count_of(x) / length;
    const PrimGraph *g = &b->prims;
    int64_t block = policy_piece_length(g, g->device, count, length, is_along_rows);
    if (!block)
        return prim_reduce(&b->prims, op, rows, count, length);
    int64_t unit = outermost == length && is_along_rows ? BLOCK_UNIT : length / outermost;
    bool is_too_coarse = g->traits_of(g->device)->has_many_threads &&
                         !g->policy->always_leaves_a_rest && unit > 2 * block;
    int64_t smaller = is_too_coarse ? smaller_unit(x, order, 2 * block) : 0;
    if (smaller > block / 4)
        block = unit = smaller;
    return reduce_in_two_steps(b, op, rows, count, length, block, unit);
}

Tensor *reduce(Builder *b, Op op, Tensor *x, DimSet dims, Keep keep) {
    Layout layout = reduced_sizes(x, dims);
    if (keep == DROP_DIMS)
        layout = layout_without(&layout, dims);
    Prim elements = count_of(x) ? reduce_elements(b, op, x, dims)
                                : prim_constant(&b->prims, x->dtype, op_identity(op, x->dtype));
    return tensor_create(b, elements, &layout);
}

static Tensor *pad_with_zeros(Builder *b, Tensor *x, int dim, int64_t before, int64_t after) {
    int64_t amounts[2][MAX_RANK] = {0};
    amounts[0][dim] = before;
    amounts[1][dim] = after;
    return pad(b, x, amounts[0], amounts[1], constant(b, x, 0));
}

// Each block is summed by itself, and then gains the total of those before it.
static Tensor *sum_in_blocks(Builder *b, Tensor *x, int dim, int64_t block) {
    int64_t length = sizes_of(x)[dim];
    Tensor *wide = x->dtype == TENON_FLOAT32 ? cast(b, x, TENON_FLOAT64) : x;
    Tensor *padded = pad_with_zeros(b, wide, dim, 0, round_up(length, block) - length);
    Layout blocks = layout_with_dimension(layout_of(padded), dim);
    blocks.sizes[dim] = divide_up(length, block);
    blocks.sizes[dim + 1] = block;
    Tensor *within = scan(b, OP_ADD, reshape(b, padded, blocks), dim + 1);
    Tensor *totals = scan(b, OP_ADD, narrow(b, within, dim + 1, block - 1, 1), dim);
    Tensor *sums = binary(b, OP_ADD, within, pad_with_zeros(b, totals, dim, 1, -1));
    return finish(b, narrow(b, reshape(b, sums, *layout_of(padded)), dim, 0, length), x->dtype);
}

Tensor *scan(Builder *b, Op op, Tensor *x, int dim) {
    if (!count_of(x))
        return finish(b, x, x->dtype);
    int64_t length = sizes_of(x)[dim];
    const PrimGraph *g = &b->prims;
    int64_t piece = g->traits_of(g->device)->scan_piece;
    if (piece && op == OP_ADD && rank_of(x) < MAX_RANK &&
        policy_piece_length(g, g->device, count_of(x) / length, length, true))
        return sum_in_blocks(b, x, dim, piece);
    Layout rows = layout_with_innermost(layout_of(x), dim);
    Prim totals = prim_scan(&b->prims, op, tensor_read(b, x, &rows), count_of(x), length);
    return finish(b, tensor_create(b, totals, &rows), x->dtype);
}

Tensor *average(Builder *b, Tensor *x, DimSet dims) {
    return binary(b, OP_DIV, reduce(b, OP_ADD, x, dims, KEEP_DIMS),
                  size_constant(b, x, reduced_count(x, dims)));
}

void require_none(Builder *b, Tensor *failed, Status status, const char *message) {
    Tensor *any = reduce(b, OP_MAX, failed, all_dims(failed), DROP_DIMS);
    Prim truth = folded(b, any)->storage->version;
    if (prim_is_uniform(&b->prims, truth)) {
        if (decide(b, truth).truth)
            fail(status, "%s", message);
        return;
    }
    // An earlier check of the same condition makes this one needless, unless it was rolled back.
    int *place = table_place(b->arena, &b->check_places, &truth, sizeof truth);
    if (*place != NONE && *place < b->checks.count &&
        prim_node(&b->prims, b->checks.items[*place])->operands[0] == truth)
        return;
    *place = b->checks.count;
    PUSH(b->arena, b->checks, prim_check(&b->prims, truth, status, message));
}
