// The operators of torch.fft. All come down to the three that eager has kernels for: complex to
// complex, real to complex and complex to real, each over some dimensions.
#include "ops/fourier/transform.h"

#include "ops/complex/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Numbered as in PyTorch: what the result is divided by.
typedef enum Scaling { BY_ONE, BY_ROOT_OF_LENGTH, BY_LENGTH } Scaling;

typedef struct Request {
    Tensor *x;
    int dims[MAX_RANK];
    int count;
    Direction direction;
    Scaling scaling;
    int64_t last_length; // of the signal along the last of `dims`
} Request;

static int last_dim(const Request *r) {
    return r->dims[r->count - 1];
}

static double scale_for(Scaling scaling, int64_t length) {
    if (scaling == BY_ONE)
        return 1;
    return 1 / (scaling == BY_LENGTH ? (double)length : sqrt((double)length));
}

// ---- Layout ----

static void sort_by_falling_stride(const Tensor *x, int *dims, int count) {
    const int64_t *strides = layout_of(x)->strides;
    for (int i = 1; i < count; i++) {
        for (int j = i; j > 0; j--) {
            int dim = dims[j];
            if (strides[dims[j - 1]] >= strides[dim])
                break;
            dims[j] = dims[j - 1];
            dims[j - 1] = dim;
        }
    }
}

// Eager's result has the other dimensions outermost and the transformed ones innermost, each in the
// order of the input's strides, except that a halved one comes last. So the work is done on x in
// that order, where a row-major result is right.
typedef struct Arrangement {
    Tensor *x;
    int first; // of the transformed dimensions, which are the last ones
    int back[MAX_RANK];
} Arrangement;

static Arrangement arrange(Builder *b, const Request *r, bool is_last_halved) {
    int order[MAX_RANK];
    DimSet dims = 0;
    Arrangement a = {.first = rank_of(r->x) - r->count};
    for (int i = 0; i < r->count; i++) {
        order[a.first + i] = r->dims[i];
        dims |= DIM_BIT(r->dims[i]);
    }
    for (int d = 0, next = 0; d < rank_of(r->x); d++)
        if (!(dims & DIM_BIT(d)))
            order[next++] = d;
    sort_by_falling_stride(r->x, order, a.first);
    sort_by_falling_stride(r->x, order + a.first, r->count - is_last_halved);
    for (int d = 0; d < rank_of(r->x); d++)
        a.back[order[d]] = d;
    a.x = permute(b, r->x, order);
    return a;
}

// ---- The three kernels ----

static Tensor *transform_each(Builder *b, const Request *r, Tensor *x, int first, int end) {
    for (int d = end - 1; d >= first; d--)
        x = transform_complex(b, x, d, r->direction, scale_for(r->scaling, sizes_of(x)[d]));
    return x;
}

static Tensor *complex_to_complex(Builder *b, Request r) {
    if (!r.count)
        return copy_in_format(b, r.x, r.x->dtype, FORMAT_PRESERVE);
    Arrangement a = arrange(b, &r, false);
    return permute(b, transform_each(b, &r, a.x, a.first, rank_of(a.x)), a.back);
}

// The inverse transform of a real signal is the conjugate of the forward one.
static Tensor *real_to_complex(Builder *b, Request r, bool is_halved) {
    Arrangement a = arrange(b, &r, true);
    int last = rank_of(a.x) - 1;
    if (!is_halved)
        return permute(
            b, transform_each(b, &r, cast(b, a.x, dtype_with_parts(a.x->dtype)), a.first, last + 1),
            a.back);
    Tensor *y = transform_real(b, a.x, last, scale_for(r.scaling, sizes_of(a.x)[last]));
    y = transform_each(b, &r, r.direction == INVERSE ? conjugate(b, y) : y, a.first, last);
    return permute(b, y, a.back);
}

static Tensor *complex_to_real(Builder *b, Request r) {
    Request others = r;
    others.count--;
    r.x = others.count ? complex_to_complex(b, others) : r.x;
    r.x = r.direction == FORWARD ? conjugate(b, r.x) : r.x;
    r.dims[0] = last_dim(&r);
    r.count = 1;
    Arrangement a = arrange(b, &r, true);
    Tensor *half = with_length(b, a.x, a.first, r.last_length / 2 + 1);
    double scale = scale_for(r.scaling, r.last_length);
    return permute(b, transform_to_real(b, half, a.first, r.last_length, scale), a.back);
}

// ---- Reading requests ----

static void require_length(int64_t length) {
    if (length < 1)
        invalid("invalid number of data points (%" PRId64 ") specified", length);
}

static void read_dims(Request *r, Ints dims) {
    DimSet seen = 0;
    if (dims.count && !rank_of(r->x))
        fail(TENON_ERROR_INDEX, "the tensor has no dimensions");
    for (r->count = 0; r->count < dims.count; r->count++) {
        int dim = wrap_dim(dims.items[r->count], rank_of(r->x));
        if (seen & DIM_BIT(dim))
            invalid("dimension %d is named twice, but the dimensions must be unique", dim);
        seen |= DIM_BIT(dim);
        r->dims[r->count] = dim;
    }
}

static void require_precision(Builder *b, const Tensor *x) {
    leave_to_host_libraries(b);
    if (dtype_part(x->dtype) != TENON_FLOAT32 && dtype_part(x->dtype) != TENON_FLOAT64)
        refuse_dtype(x->dtype);
}

static Tensor *lower_kernel(Builder *b, const Call *c) {
    Request r = {operand(c, "self"), .scaling = (Scaling)int_argument(b, c, "normalization")};
    require_precision(b, r.x);
    read_dims(&r, ints_argument(b, c, "dim"));
    for (int i = 0; i < r.count; i++)
        require_length(sizes_of(r.x)[r.dims[i]]);
    if (r.scaling > BY_LENGTH || dtype_is_complex(r.x->dtype) == name_has(c, "r2c") ||
        (!r.count && !name_has(c, "c2c")))
        invalid("the normalization, the dtype or the number of dimensions does not fit");
    if (name_has(c, "r2c"))
        return real_to_complex(b, r, bool_argument(b, c, "onesided?"));
    r.direction = bool_argument(b, c, "forward?") ? FORWARD : INVERSE;
    if (name_has(c, "c2c"))
        return complex_to_complex(b, r);
    require_length(r.last_length = int_argument(b, c, "last_dim_size?"));
    return complex_to_real(b, r);
}

static Scaling read_scaling(const Call *c, Direction direction) {
    const char *norm = is_given(c, "norm") ? string_argument(c, "norm") : "backward";
    if (!strcmp(norm, "ortho"))
        return BY_ROOT_OF_LENGTH;
    if (strcmp(norm, "forward") != 0 && strcmp(norm, "backward") != 0)
        invalid("invalid normalization mode: \"%s\"", norm);
    return (*norm == 'f') == (direction == FORWARD) ? BY_LENGTH : BY_ONE;
}

// Without `dim`, they are the last ones: one for each length, or else all.
static Ints dims_of_call(Builder *b, const Call *c, Ints lengths) {
    Ints dims = ints_argument(b, c, "dim");
    int rank = rank_of(operand(c, "self"));
    if (!is_given(c, "dim")) {
        dims.count = is_given(c, "n|s") ? lengths.count : rank;
        if (dims.count > rank)
            invalid("there are %d lengths, but the tensor has %d dimensions", dims.count, rank);
        dims.items = NEW(b->arena, int64_t, dims.count);
        for (int i = 0; i < dims.count; i++)
            dims.items[i] = i - dims.count;
    }
    if (is_given(c, "n|s") && lengths.count != dims.count)
        invalid("there are %d lengths, but %d dimensions", lengths.count, dims.count);
    return dims;
}

// Cuts or pads x to the lengths that the call gives. In a list of them, -1 keeps a dimension.
static void fit_lengths(Builder *b, const Call *c, Request *r, Ints lengths, bool is_last_halved) {
    for (int i = 0; i < r->count; i++) {
        bool is_halved = is_last_halved && i == r->count - 1;
        int64_t own = sizes_of(r->x)[r->dims[i]];
        bool is_kept = !lengths.count || (lengths.items[i] == -1 && has_parameter(c, "s"));
        r->last_length = is_halved ? 2 * (own - 1) : own;
        r->last_length = is_kept ? r->last_length : lengths.items[i];
        require_length(r->last_length);
        int64_t wanted = is_halved ? r->last_length / 2 + 1 : r->last_length;
        if (wanted <= own) {
            r->x = narrow(b, r->x, r->dims[i], 0, wanted);
            continue;
        }
        Layout padded = resized(r->x, r->dims[i], wanted);
        padded = layout_in_format(&padded, suggested_format(layout_of(r->x)));
        r->x = copy_as(b, with_length(b, r->x, r->dims[i], wanted), padded);
    }
}

// In an operator's name, i stands for the inverse, r for a real signal, and h for a real spectrum.
static Tensor *lower_transform(Builder *b, const Call *c) {
    Request r = {operand(c, "self"), .direction = name_has(c, "_i") ? INVERSE : FORWARD};
    bool gives_real = name_has(c, "irfft") || name_has(c, "_hfft");
    bool takes_real = name_has(c, "_rfft") || name_has(c, "ihfft");
    if (dtype_category(r.x->dtype) < dtype_category(TENON_FLOAT32))
        r.x = cast(b, r.x, b->default_float);
    require_precision(b, r.x);
    if (takes_real && dtype_is_complex(r.x->dtype))
        fail(TENON_ERROR_TYPE, "expects a real input tensor, but got %s",
             dtype_torch_name(r.x->dtype));
    Ints lengths = ints_argument(b, c, "n|s");
    read_dims(&r, dims_of_call(b, c, lengths));
    if (!r.count && (gives_real || takes_real))
        invalid("must transform at least one axis");
    r.scaling = read_scaling(c, r.direction);
    if (!takes_real)
        r.x = cast(b, r.x, dtype_with_parts(dtype_part(r.x->dtype)));
    fit_lengths(b, c, &r, lengths, gives_real);
    if (gives_real)
        return complex_to_real(b, r);
    if (!takes_real)
        return complex_to_complex(b, r);
    if (r.direction == FORWARD || r.count == 1)
        return real_to_complex(b, r, true);
    // Eager does ihfftn in two steps, which shows in its strides.
    Request last = r;
    last.dims[0] = last_dim(&r);
    last.count = 1;
    r.x = real_to_complex(b, last, true);
    r.count--;
    return complex_to_complex(b, r);
}

// ---- Frequencies ----

static Tensor *lower_shift(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Ints dims = ints_argument(b, c, "dim");
    Value shifts = sequence_value(b, TENON_KIND_LIST);
    Value along = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i < (is_given(c, "dim") ? dims.count : rank_of(x)); i++) {
        int dim = is_given(c, "dim") ? wrap_dim(dims.items[i], rank_of(x)) : i;
        if (!rank_of(x))
            fail(TENON_ERROR_INDEX, "the tensor has no dimensions");
        list_append(b, shifts.list, size_value(b, (sizes_of(x)[dim] + name_has(c, "_i")) / 2));
        list_append(b, along.list, int_value(b, dim));
    }
    return APPLY(b, c, "aten::roll", argument(c, "self"), shifts, along);
}

static Tensor *lower_frequencies(Builder *b, const Call *c) {
    int64_t n = int_argument(b, c, "n");
    DType dtype = options_argument(b, c, b->default_float);
    if (!dtype_is_float(dtype) || n < 0)
        unsupported("takes a float dtype, and a length that is not negative");
    Tensor *k = iota(b, name_has(c, "rfft") ? n / 2 + 1 : n, 0, 1);
    if (!name_has(c, "rfft"))
        k = where(b, with_size(b, OP_LT, k, (n + 1) / 2), k, with_size(b, OP_SUB, k, n));
    Tensor *step = reciprocal(b, with_size(b, OP_MUL, cast(b, operand(c, "d"), TENON_FLOAT64), n));
    k = round_to(b, k, dtype);
    return finish(b, binary(b, OP_MUL, k, cast(b, step, k->dtype)), dtype);
}

#define ALONG_ONE "(Tensor self, int? n=None, int dim=-1, str? norm=None)"
#define ALONG_TWO "(Tensor self, int[]? s=None, int[] dim=[-2 -1], str? norm=None)"
#define ALONG_SOME "(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None)"

// clang-format off
const Operator FOURIER_OPERATORS[] = {
    {"_fft_c2c(Tensor self, int[] dim, int normalization, bool forward)", PLAIN, TAKES_COMPLEX, .lower = lower_kernel},
    {"_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)", PLAIN, TAKES_COMPLEX, .lower = lower_kernel},
    {"_fft_c2r(Tensor self, int[] dim, int normalization, int last_dim_size)", PLAIN, TAKES_COMPLEX, .lower = lower_kernel},
    {"fft_fft|fft_ifft|fft_rfft|fft_irfft|fft_hfft|fft_ihfft" ALONG_ONE, PLAIN, TAKES_COMPLEX, .lower = lower_transform},
    {"fft_fft2|fft_ifft2|fft_rfft2|fft_irfft2|fft_hfft2|fft_ihfft2" ALONG_TWO, PLAIN, TAKES_COMPLEX, .lower = lower_transform},
    {"fft_fftn|fft_ifftn|fft_rfftn|fft_irfftn|fft_hfftn|fft_ihfftn" ALONG_SOME, PLAIN, TAKES_COMPLEX, .lower = lower_transform},
    {"fft_fftshift|fft_ifftshift(Tensor self, int[]? dim=None)", PLAIN, TAKES_COMPLEX, .lower = lower_shift},
    {"fft_fftfreq|fft_rfftfreq(int n, float d=1, *, " OPTIONS ")", .lower = lower_frequencies},
    {0},
};
// clang-format on
