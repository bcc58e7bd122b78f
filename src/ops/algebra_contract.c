// Sums of products. Operands are only viewed here: how they are stored and packed is decided later.
#include "ops/algebra.h"

static Prim in_row_major_order(Builder *b, const Tensor *x) {
    Layout layout = layout_row_major(rank_of(x), sizes_of(x));
    return tensor_read(b, x, &layout);
}

Tensor *contract(Builder *b, Tensor *left, Tensor *right, Contraction sizes, const Layout *shape) {
    Layout layout = checked_layout(shape->rank, shape->sizes);
    if (!layout_count(&layout) || !count_of(left))
        return copy_as(b, constant(b, left, 0), &layout);
    int64_t length = count_of(left) / (sizes.batches * sizes.rows * sizes.groups);
    if ((double)layout_count(&layout) * (double)length > (double)MAX_ELEMENTS)
        unsupported("the product takes more than 2^48 multiplications");
    Prim sums = prim_contract(&b->prims, in_row_major_order(b, left), in_row_major_order(b, right),
                              sizes, length);
    return tensor_create(b, sums, &layout);
}

// x with the leading sizes of `shape`.
static Tensor *for_each_batch(Builder *b, Tensor *x, Layout shape) {
    for (int back = 1; back <= 2; back++)
        shape.sizes[shape.rank - back] = sizes_of(x)[rank_of(x) - back];
    return expand(b, x, &shape);
}

Tensor *matrix_product(Builder *b, Tensor *x, Tensor *y) {
    Tensor *batches[] = {drop_dims(b, x, DIM_BIT(rank_of(x) - 1) | DIM_BIT(rank_of(x) - 2)),
                         drop_dims(b, y, DIM_BIT(rank_of(y) - 1) | DIM_BIT(rank_of(y) - 2))};
    Layout shape = broadcast_sizes(b, batches, 2);
    Contraction sizes = {layout_count(&shape), sizes_of(x)[rank_of(x) - 2], 1,
                         sizes_of(y)[rank_of(y) - 1]};
    shape.sizes[shape.rank++] = sizes.rows;
    shape.sizes[shape.rank++] = sizes.columns;
    y = transpose(b, y, rank_of(y) - 2, rank_of(y) - 1);
    // With one right operand for all, the batches are just more rows.
    if (count_of(batches[1]) == 1)
        return contract(b, x, y, (Contraction){1, sizes.batches * sizes.rows, 1, sizes.columns},
                        &shape);
    return contract(b, for_each_batch(b, x, shape), for_each_batch(b, y, shape), sizes, &shape);
}
