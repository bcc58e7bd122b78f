// ONNX's operators that read an image between its pixels, and Col2Im.
#include "ops/image/pooling.h"
#include "ops/onnx/layers/layers.h"
#include "ops/tensor/selection.h"

// PyTorch's operators for these take only float32 and float64.
static Tensor *as_wide_float(Builder *b, Tensor *x) {
    return dtype_is_float(x->dtype) ? widen(b, x) : cast(b, x, TENON_FLOAT64);
}

// ---- Grids ----

// A signal is sampled as an image of one row. Before opset 20, the modes had names for images.
static Tensor *lower_grid_sample(Builder *b, const Call *c) {
    enum { LINEAR, NEAREST, CUBIC }; // as in PyTorch
    static const int64_t MODES[] = {LINEAR, NEAREST, CUBIC, LINEAR, CUBIC};
    Tensor *input = operand(c, "X");
    Tensor *x = as_wide_float(b, input);
    Tensor *grid = cast(b, require_float(operand(c, "grid")), x->dtype);
    int64_t mode = MODES[choice_argument(c, "mode", "linear nearest cubic bilinear bicubic")];
    int rank = spatial_rank(b, x);
    if (rank_of(grid) != rank_of(x) || size_from_end(grid, 1) != rank)
        invalid("a grid of sizes %s does not suit an input of sizes %s", shape_text(b, grid),
                shape_text(b, x));
    if (rank == 3 && mode == CUBIC)
        unsupported("volumes are not sampled cubically");
    if (rank == 1) {
        x = unsqueeze(b, x, 2);
        grid = pad(b, unsqueeze(b, grid, 1), (int64_t[4]){0}, (int64_t[]){0, 0, 0, 1},
                   constant(b, grid, 0));
    }
    Tensor *y =
        APPLY(b, c, "aten::grid_sampler", tensor_value(x), tensor_value(grid), int_value(b, mode),
              int_value(b, choice_argument(c, "padding_mode", "zeros border reflection")),
              bool_value(b, int_argument(b, c, "align_corners")));
    return cast(b, drop_dims(b, y, rank == 1 ? DIM_BIT(2) : 0), input->dtype);
}

static Tensor *lower_affine_grid(Builder *b, const Call *c) {
    Ints sizes = ints_argument(b, c, "size");
    return APPLY(b, c, "aten::affine_grid_generator", argument(c, "theta"),
                 ints_value(b, sizes.items, sizes.count),
                 bool_value(b, int_argument(b, c, "align_corners")));
}

// ---- Regions of interest ----

static void check_regions(Builder *b, Tensor *x, Tensor *boxes, int64_t columns) {
    require_same_dtype(require_float(x), boxes);
    if (rank_of(x) != 4)
        invalid("the input must be a batch of images, but has sizes %s", shape_text(b, x));
    require_sizes(b, "rois", boxes,
                  (Layout){2, .sizes = {rank_of(boxes) ? sizes_of(boxes)[0] : 0, columns}});
}

// Opset 10 has no choice, and does not shift the boxes.
static bool has_half_pixels(const Call *c) {
    return opset_of(c) >= 16 &&
           !choice_argument(c, "coordinate_transformation_mode", "half_pixel output_half_pixel");
}

// The dimensions of the terms of every bin. A sample has two taps along each axis.
enum { BOX, CHANNEL, BIN_ROW, BIN_COLUMN, TAP_ROW, TAP_COLUMN, TERM_RANK };

// Gives the weights of the taps down or across, and sets the pixels that they read. A sample that
// is within a pixel of the image moves to its edge, and one further out counts as zero.
static Tensor *taps_of_bins(Builder *b, const Call *c, int axis, int64_t bins, Value *pixels) {
    int64_t size = sizes_of(operand(c, "X"))[2 + axis];
    int64_t samples = list_setting(b, c, "sampling_ratio", 1, 0, 1);
    Tensor *boxes = placed_at(b, widen(b, operand(c, "rois")), BOX, TERM_RANK);
    boxes = multiply_add(b, boxes, cast(b, operand(c, "spatial_scale"), boxes->dtype),
                         constant(b, boxes, has_half_pixels(c) ? -0.5 : 0));
    Tensor *start = narrow(b, boxes, 1, 1 - axis, 1);
    Tensor *length = binary(b, OP_SUB, narrow(b, boxes, 1, 3 - axis, 1), start);
    length = has_half_pixels(c) ? length : with_constant(b, OP_MAX, length, 1);
    Tensor *tap = iota(b, 2 * samples, TAP_ROW + axis, TERM_RANK);
    Tensor *sample =
        binary(b, OP_ADD, with_size(b, OP_MUL, iota(b, bins, BIN_ROW + axis, TERM_RANK), samples),
               with_constant(b, OP_DIV, tap, 2));
    Tensor *place = multiply_add(b, with_constant(b, OP_ADD, cast(b, sample, start->dtype), 0.5),
                                 with_size(b, OP_DIV, length, bins * samples), start);
    Tensor *is_near = is_between(b, place, constant(b, place, -1), size_constant(b, place, size));
    place = clamp(b, place, constant(b, place, 0), size_constant(b, place, size - 1));
    Tensor *pixel =
        binary(b, OP_ADD, cast(b, place, TENON_INT64), with_constant(b, OP_AND, tap, 1));
    *pixels = tensor_value(clamp_index(b, pixel, size));
    Tensor *distance = unary(b, OP_ABS, binary(b, OP_SUB, cast(b, pixel, place->dtype), place));
    return only_where(b, is_near, one_minus(b, distance));
}

// ONNX's maximum is over the weighted pixels themselves, and not over the samples that they add up
// to.
static Tensor *greatest_terms(Builder *b, const Call *c, Tensor *images, const int64_t *bins) {
    Tensor *x = operand(c, "X");
    if (!int_argument(b, c, "sampling_ratio") || !count_of(x))
        unsupported("the mode 'max' needs a sampling_ratio, and an input that is not empty");
    Value items[4] = {tensor_value(placed_at(b, images, BOX, TERM_RANK)),
                      tensor_value(iota(b, sizes_of(x)[1], CHANNEL, TERM_RANK))};
    Tensor *weights = taps_of_bins(b, c, 0, bins[0], &items[2]);
    weights = binary(b, OP_MUL, weights, taps_of_bins(b, c, 1, bins[1], &items[3]));
    Tensor *pixels = APPLY(b, c, "aten::index", tensor_value(x),
                           sequence_of(b, TENON_KIND_LIST, items, COUNT_OF(items)));
    return reduce(b, OP_MAX, binary(b, OP_MUL, widen(b, pixels), weights),
                  DIM_BIT(TAP_ROW) | DIM_BIT(TAP_COLUMN), DROP_DIMS);
}

static Tensor *lower_roi_align(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X");
    Tensor *boxes = operand(c, "rois");
    Tensor *images = operand(c, "batch_indices");
    check_regions(b, x, boxes, 4);
    require_sizes(b, "batch_indices", images, (Layout){1, .sizes = {sizes_of(boxes)[0]}});
    require_index_dtype(images);
    int64_t bins[] = {list_setting(b, c, "output_height", 1, 0, 1),
                      list_setting(b, c, "output_width", 1, 0, 1)};
    if (choice_argument(c, "mode", "avg max")) {
        images = checked_index(b, images, sizes_of(x)[0], REFUSE_NEGATIVE, TENON_ERROR_INDEX);
        return cast(b, greatest_terms(b, c, images, bins), x->dtype);
    }
    boxes = widen(b, boxes);
    Tensor *columns[] = {unsqueeze(b, cast(b, images, boxes->dtype), 1), boxes};
    Tensor *y = APPLY(b, c, "torchvision::roi_align", tensor_value(widen(b, x)),
                      tensor_value(join_row_major(b, columns, COUNT_OF(columns), 1)),
                      argument(c, "spatial_scale"), int_value(b, bins[0]), int_value(b, bins[1]),
                      argument(c, "sampling_ratio"), bool_value(b, has_half_pixels(c)));
    return cast(b, y, x->dtype);
}

static Tensor *lower_roi_pool(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X");
    check_regions(b, x, operand(c, "rois"), 5);
    if (!ints_argument(b, c, "pooled_shape").count)
        invalid("pooled_shape is empty");
    Value operands[] = {tensor_value(widen(b, x)), tensor_value(widen(b, operand(c, "rois"))),
                        argument(c, "spatial_scale"),
                        int_value(b, list_setting(b, c, "pooled_shape", 2, 0, 1)),
                        int_value(b, list_setting(b, c, "pooled_shape", 2, 1, 1))};
    Value results = apply_named(b, c, "torchvision::roi_pool", COUNT_OF(operands), operands);
    return cast(b, list_items(b, results.list).items[0].tensor, x->dtype);
}

// ---- Windows ----

// torchvision pads both ends alike, so the image is padded beforehand.
static Tensor *lower_deformable(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "X"));
    Tensor *weight = operand(c, "W");
    if (spatial_rank(b, input) != 2)
        unsupported("only images of two dimensions are deformed");
    if (rank_of(weight) != 4)
        invalid("the weight must have 4 dimensions, but has sizes %s", shape_text(b, weight));
    require_kernel_shape(b, c, weight);
    Sweep down = read_sweep(b, c, 2, 0, sizes_of(input)[2], sizes_of(weight)[2]);
    Sweep across = read_sweep(b, c, 2, 1, sizes_of(input)[3], sizes_of(weight)[3]);
    Tensor *x = widen(b, as_computed(b, input));
    x = pad(b, x, (int64_t[]){0, 0, down.before, across.before},
            (int64_t[]){0, 0, down.after, across.after}, constant(b, x, 0));
    Tensor *mask = operand(c, "mask");
    Tensor *bias = is_given(c, "B") ? widen(b, operand(c, "B"))
                                    : zeros(b, x, layout_row_major(1, sizes_of(weight)));

    Tensor *y =
        APPLY(b, c, "torchvision::deform_conv2d", tensor_value(x), tensor_value(widen(b, weight)),
              tensor_value(widen(b, operand(c, "offset"))), tensor_value(mask ? widen(b, mask) : x),
              tensor_value(bias), int_value(b, list_setting(b, c, "strides", 2, 0, 1)),
              int_value(b, list_setting(b, c, "strides", 2, 1, 1)), int_value(b, 0),
              int_value(b, 0), int_value(b, down.dilation), int_value(b, across.dilation),
              argument(c, "group"), argument(c, "offset_group"), bool_value(b, mask));
    return cast(b, y, input->dtype);
}

// To find where each value goes, this takes the windows of an image whose pixels hold their own
// positions.
static Tensor *lower_columns_to_image(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Layout image = sizes_argument(b, c, "image_shape");
    Layout block = sizes_argument(b, c, "block_shape");
    if (rank_of(x) != 3 || !image.rank || block.rank != image.rank)
        invalid("the input must have 3 dimensions, and the image and the block one number of them");
    if (image.rank > MAX_POOLED || x->dtype == TENON_BOOL)
        unsupported("the image has more than %d dimensions, or is of bools", MAX_POOLED);
    Pool pool = {.rank = image.rank};
    int order[2 * MAX_POOLED];
    for (int d = 0; d < pool.rank; d++) {
        Sweep s = read_sweep(b, c, pool.rank, d, image.sizes[d], block.sizes[d]);
        int64_t reach = (s.outputs - 1) * s.stride + (block.sizes[d] - 1) * s.dilation + 1;
        pool.along[d] = (Windows){image.sizes[d],           s.outputs,
                                  block.sizes[d],           s.stride,
                                  min_int(s.before, reach), .dilation = s.dilation};
        order[d] = pool.rank + d;
        order[pool.rank + d] = d;
    }
    int64_t pixels = layout_count(&image);
    int64_t area = layout_count(&block);
    Tensor *positions = numbered(b, image);
    positions =
        permute(b, windows_of(b, positions, &pool, size_constant(b, positions, pixels)), order);
    Layout all = checked_layout(rank_of(positions), sizes_of(positions));
    Layout result = {2, .sizes = {sizes_of(x)[0], sizes_of(x)[1] / area}};
    if (sizes_of(x)[1] % area || sizes_of(x)[2] != layout_count(&all) / area)
        invalid("sizes %s are not those of the image's blocks", shape_text(b, x));
    Layout by_channel =
        checked_layout(3, (int64_t[]){result.sizes[0], result.sizes[1], layout_count(&all)});
    Tensor *sums = sum_at(b, reshape(b, widen(b, x), by_channel), flatten(b, positions), pixels);
    for (int d = 0; d < image.rank; d++)
        add_dimension(&result, image.sizes[d], 0);
    return finish(b, reshape(b, sums, checked_layout(result.rank, result.sizes)), x->dtype);
}

// clang-format off
const Operator ONNX_SAMPLING_OPERATORS[] = {
    {"onnx::GridSample(Tensor X, Tensor grid, *, str mode='linear', str padding_mode='zeros', int align_corners=0)", .lower = lower_grid_sample},
    {"onnx::AffineGrid(Tensor theta, Tensor size, *, int align_corners=0)", .lower = lower_affine_grid},
    {"onnx::RoiAlign(Tensor X, Tensor rois, Tensor batch_indices, *, str mode='avg', int output_height=1, int output_width=1, int sampling_ratio=0, "
     "float spatial_scale=1, str coordinate_transformation_mode='half_pixel')", .lower = lower_roi_align},
    {"onnx::MaxRoiPool(Tensor X, Tensor rois, *, int[] pooled_shape, float spatial_scale=1)", .lower = lower_roi_pool},
    {"onnx::DeformConv(Tensor X, Tensor W, Tensor offset, Tensor? B=None, Tensor? mask=None, *, int group=1, int offset_group=1, int[]? kernel_shape=None, " SLIDING_ATTRIBUTES ")", .lower = lower_deformable},
    {"onnx::Col2Im(Tensor input, Tensor image_shape, Tensor block_shape, *, " SLIDING_ATTRIBUTES ")", .lower = lower_columns_to_image},
    {0},
};
// clang-format on
