// pixel_shuffle turns groups of channels into squares of pixels, and pixel_unshuffle turns them
// back. Each only reshapes and permutes.
#include "ops/table/table.h"

#include <inttypes.h>

// Takes the last three dimensions apart into five, and puts those together again in another order:
// `orders[0]` if the channels are computed first, and `orders[1]` if they are last.
static Tensor *shuffle(Builder *b, Tensor *input, const int64_t parts[5], const int orders[2][5],
                       const Layout *sizes) {
    int first = rank_of(input) - 3;
    if (first + 5 > MAX_RANK)
        unsupported("the input has more than %d dimensions", MAX_RANK - 2);
    // CUDA takes any layout.
    if (suggested_format(layout_of(input)) == FORMAT_CHANNELS_LAST_3D && !follows_cuda(b))
        invalid("the input must not be a channels-last volume");
    Tensor *x = as_computed(b, input);
    bool is_last = first == 1 && suggested_format(layout_of(x)) == FORMAT_CHANNELS_LAST;
    Layout apart = {.rank = first + 5};
    int order[MAX_RANK];
    for (int d = 0; d < apart.rank; d++) {
        apart.sizes[d] = d < first ? sizes->sizes[d] : parts[d - first];
        order[d] = d < first ? d : first + orders[is_last][d - first];
    }
    Tensor *moved = finish(b, permute(b, reshape(b, x, apart), order), x->dtype);
    Layout together = layout_in_format(sizes, is_last ? FORMAT_CHANNELS_LAST : FORMAT_CONTIGUOUS);
    return present_like(b, tensor_view(b, moved, &together, 0), input,
                        layout_in_format(sizes, suggested_format(layout_of(input))));
}

static int64_t shuffle_factor(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int64_t factor = int_argument(b, c, "upscale_factor|downscale_factor");
    if (rank_of(x) < 3)
        invalid("the input must have at least 3 dimensions, but has %d", rank_of(x));
    if (factor < 1)
        invalid("the factor must be positive, but is %" PRId64, factor);
    if (factor > INT32_MAX || (!count_of(x) && follows_cuda(b)))
        unsupported("the factor does not fit 32 bits, or the input is empty and on a GPU");
    return factor;
}

static int64_t divide_exactly(int64_t size, int64_t divisor) {
    if (size % divisor)
        invalid("a size of %" PRId64 " is not divisible by %" PRId64, size, divisor);
    return size / divisor;
}

static Tensor *lower_pixel_shuffle(Builder *b, const Call *c) {
    static const int ORDERS[2][5] = {{0, 3, 1, 4, 2}, {3, 1, 4, 2, 0}};
    Tensor *x = operand(c, "self");
    int64_t factor = shuffle_factor(b, c);
    Layout result = *layout_of(x);
    int64_t *image = &result.sizes[result.rank - 3];
    image[0] = divide_exactly(image[0], factor * factor);
    if (max_int(image[1], image[2]) > MAX_ELEMENTS / factor)
        invalid("the result would have a size above 2^48");
    int64_t parts[] = {image[0], factor, factor, image[1], image[2]};
    image[1] *= factor;
    image[2] *= factor;
    return shuffle(b, x, parts, ORDERS, &result);
}

static Tensor *lower_pixel_unshuffle(Builder *b, const Call *c) {
    static const int ORDERS[2][5] = {{0, 2, 4, 1, 3}, {1, 3, 0, 2, 4}};
    Tensor *x = operand(c, "self");
    int64_t factor = shuffle_factor(b, c);
    Layout result = *layout_of(x);
    int64_t *image = &result.sizes[result.rank - 3];
    image[1] = divide_exactly(image[1], factor);
    image[2] = divide_exactly(image[2], factor);
    if (!count_of(x)) // eager keeps the sizes
        return copy_as(b, x, layout_like(x));
    int64_t parts[] = {image[0], image[1], factor, image[2], factor};
    image[0] *= factor * factor;
    return shuffle(b, x, parts, ORDERS, &result);
}

// clang-format off
const Operator SHUFFLE_OPERATORS[] = {
    {"pixel_shuffle(Tensor self, int upscale_factor)", PLAIN, ROW_MAJOR_ON_CUDA, .lower = lower_pixel_shuffle},
    {"pixel_unshuffle(Tensor self, int downscale_factor)", PLAIN, ROW_MAJOR_ON_CUDA, .lower = lower_pixel_unshuffle},
    {0},
};
// clang-format on
