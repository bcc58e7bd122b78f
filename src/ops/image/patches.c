// Operators that lay the windows of an image side by side, and add them up again.
#include "ops/tensor/selection.h"

static void read_pair(Builder *b, const Call *c, const char *name, int64_t lowest, int64_t *pair) {
    Ints given = ints_argument(b, c, name);
    for (int i = 0; i < 2; i++) {
        pair[i] = given.count == 2 ? given.items[i] : NONE;
        if (pair[i] < lowest || pair[i] > INT32_MAX)
            invalid("%s must be two ints from %d to 2^31", name, (int)lowest);
    }
}

typedef struct Patches {
    int64_t kernel[2];
    int64_t dilation[2];
    int64_t padding[4]; // for each dimension of a batch
    int64_t stride[2];
} Patches;

static Patches read_patches(Builder *b, const Call *c) {
    Patches p = {0};
    read_pair(b, c, "kernel_size", 1, p.kernel);
    read_pair(b, c, "dilation", 1, p.dilation);
    read_pair(b, c, "padding", 0, p.padding + 2);
    read_pair(b, c, "stride", 1, p.stride);
    return p;
}

// One view of the padded images: [samples, channels, window's height, window's width, windows down,
// windows across].
static Tensor *patches_of(Builder *b, Tensor *x, const Patches *p, Tensor *fill) {
    x = pad(b, x, p->padding, p->padding, fill);
    Layout windows = *layout_of(x);
    windows.rank = 6;
    for (int i = 0; i < 2; i++) {
        int64_t spare = sizes_of(x)[2 + i] - 1 - p->dilation[i] * (p->kernel[i] - 1);
        if (spare < 0)
            invalid("the window is larger than the padded image");
        windows.sizes[2 + i] = p->kernel[i];
        windows.sizes[4 + i] = spare / p->stride[i] + 1;
        windows.strides[2 + i] *= p->kernel[i] > 1 ? p->dilation[i] : 0;
        windows.strides[4 + i] =
            layout_of(x)->strides[2 + i] * (spare < p->stride[i] ? 0 : p->stride[i]);
    }
    return tensor_view(b, x, &windows, 0);
}

// F.unfold
static Tensor *lower_image_to_columns(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    Tensor *x = rank_of(input) == 3 ? unsqueeze(b, input, 0) : input;
    if (rank_of(x) != 4 || !reduced_count(x, ~DIM_BIT(0)))
        invalid("takes an image or a batch of them, of which only the batch may be empty");
    if (dtype_is_integer(x->dtype))
        refuse_dtype(x->dtype);
    Patches patches = read_patches(b, c);
    Tensor *all = finish(b, patches_of(b, x, &patches, constant(b, x, 0)), x->dtype);
    int64_t sizes[] = {sizes_of(x)[0], sizes_of(x)[1] * patches.kernel[0] * patches.kernel[1],
                       sizes_of(all)[4] * sizes_of(all)[5]};
    int skipped = 4 - rank_of(input);
    return reshape(b, all, checked_layout(3 - skipped, sizes + skipped));
}

// F.fold. To find where each value goes, this takes the patches of an image whose pixels hold their
// own positions.
static Tensor *lower_columns_to_image(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    Tensor *x = rank_of(input) == 2 ? unsqueeze(b, input, 0) : input;
    if (rank_of(x) != 3 || !reduced_count(x, ~DIM_BIT(0)))
        invalid("takes a matrix or a batch of them, of which only the batch may be empty");
    if (dtype_is_integer(x->dtype))
        refuse_dtype(x->dtype);
    int64_t sizes[4] = {1, 1};
    read_pair(b, c, "output_size", 0, sizes + 2);
    Layout plane = checked_layout(4, sizes);
    int64_t pixels = layout_count(&plane);
    if (!pixels || x->dtype == TENON_BOOL)
        unsupported("the image has no pixels, or is of bools");
    Patches patches = read_patches(b, c);
    Tensor *positions = numbered(b, plane);
    positions = patches_of(b, positions, &patches, size_constant(b, positions, pixels));
    int64_t area = patches.kernel[0] * patches.kernel[1];
    if (sizes_of(x)[1] % area || sizes_of(x)[2] != count_of(positions) / area)
        invalid("sizes %s are not those of the image's windows", shape_text(b, input));
    sizes[0] = sizes_of(x)[0];
    sizes[1] = sizes_of(x)[1] / area;
    Layout by_channel = layout_row_major(3, (int64_t[]){sizes[0], sizes[1], count_of(positions)});
    Tensor *sums = sum_at(b, reshape(b, widen(b, x), by_channel), flatten(b, positions), pixels);
    int skipped = 3 - rank_of(input);
    Layout images = checked_layout(4 - skipped, sizes + skipped);
    return finish(b, reshape(b, sums, images), x->dtype);
}

// clang-format off
const Operator PATCH_OPERATORS[] = {
    {"im2col(Tensor self, int[] kernel_size, int[] dilation, int[] padding, int[] stride)", .lower = lower_image_to_columns},
    {"col2im(Tensor self, int[] output_size, int[] kernel_size, int[] dilation, int[] padding, int[] stride)", .lower = lower_columns_to_image},
    {0},
};
// clang-format on
