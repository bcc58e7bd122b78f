// Reduces a transform of any length to those that lines.h does well: many lines, each of a moderate
// length with small factors. All the work between those is ordinary kernels, and the tables of
// angles are frozen, so they are computed once.
#include "ops/fourier/transform.h"

#include "ops/complex/rules.h"
#include "ops/fourier/lines.h"

#include <math.h>

// Longer lines take the lanes of a vector out of the second-level cache.
enum { LONGEST_LINE = 1 << 14 };
// Fewer lines leave most lanes idle, which is worth mending for a length beyond this.
enum { FEWEST_LINES = 3, SHORT_LINE = 256 };

Tensor *with_length(Builder *b, Tensor *x, int dim, int64_t length) {
    if (length <= sizes_of(x)[dim])
        return narrow(b, x, dim, 0, length);
    Layout margin = resized(x, dim, length - sizes_of(x)[dim]);
    return join_row_major(b, (Tensor *[]){x, zeros(b, x, margin)}, 2, dim);
}

// The sine of `quarters` / n quarter turns. The angle is first brought within a quarter turn of
// zero as an integer, so the sines of whole quarter turns are exact.
static Tensor *sine_of_turn(Builder *b, Tensor *quarters, int64_t n) {
    quarters = with_size(b, OP_REM, with_size(b, OP_ADD, quarters, 3 * n), 4 * n);
    quarters = with_size(b, OP_SUB, unary(b, OP_ABS, with_size(b, OP_SUB, quarters, 2 * n)), n);
    Tensor *share = with_size(b, OP_DIV, cast(b, quarters, TENON_FLOAT64), n);
    return unary(b, OP_SIN, with_constant(b, OP_MUL, share, M_PI / 2));
}

// exp(-2 pi i k / n) for int64 k, or for INVERSE its conjugate.
static Tensor *roots_at(Builder *b, Tensor *k, int64_t n, Direction direction, DType dtype) {
    Tensor *quarters = with_constant(b, OP_MUL, k, 4);
    Tensor *cosine = sine_of_turn(b, with_size(b, OP_ADD, quarters, n), n);
    Tensor *sine =
        sine_of_turn(b, with_size(b, OP_ADD, quarters, direction == FORWARD ? 2 * n : 0), n);
    Layout layout = row_major_like(k);
    DType part = dtype_part(dtype);
    Complex root = {cast(b, cosine, part), cast(b, sine, part)};
    prim_mark_table(&b->prims, root.real->storage->version);
    prim_mark_table(&b->prims, root.imaginary->storage->version);
    return from_parts(b, root, &layout);
}

static Tensor *product(Builder *b, Tensor *x, Tensor *y) {
    Layout layout = broadcast_sizes(b, (Tensor *[]){x, y}, 2);
    return from_parts(b, complex_product(b, parts_of(b, x), parts_of(b, y)), &layout);
}

// What may go with a transform of `length` points along `dim`.
typedef struct Job {
    int dim;
    int64_t length;
    Direction direction;
    double scale;
    // Vectors by which to multiply the input and the result, or NULL. They may be shorter than the
    // transform. Then the input is continued with zeros, and the result is cut short.
    Tensor *before;
    Tensor *after;
} Job;

static Value tensor_or_none(Tensor *x) {
    return x ? tensor_value(x) : (Value){0};
}

static Tensor *transform_lines(Builder *b, Tensor *x, LineForm form, Job job) {
    Tensor *roots = roots_at(b, iota(b, job.length, 0, 1), job.length, FORWARD, x->dtype);
    Builtin lines = {run_lines, .settings = {job.dim, form, job.direction == INVERSE}};
    Value scale = float_value(b, job.scale);
    Values results = CALL_BUILTIN(b, lines, "a Fourier transform is not fused", tensor_value(x),
                                  tensor_value(roots), scale, tensor_or_none(job.before),
                                  tensor_or_none(job.after));
    return results.items[0].tensor;
}

// The greatest divisor up to the square root.
static int64_t middle_divisor(int64_t n) {
    int64_t divisor = (int64_t)sqrt((double)n);
    while (n % divisor)
        divisor--;
    return divisor;
}

static bool suits_lines(const Tensor *x, int dim, int64_t n) {
    int64_t lines = reduced_count(x, ~DIM_BIT(dim));
    return has_small_factors(n) && n <= (lines < FEWEST_LINES ? SHORT_LINE : LONGEST_LINE);
}

// Cooley and Tukey's step again, but on whole tensors. The line becomes a matrix, whose columns and
// then rows are transformed, and which is read out transposed.
static Tensor *transform_as_matrix(Builder *b, Tensor *x, int dim, Direction direction,
                                   double scale) {
    int64_t n = sizes_of(x)[dim];
    int64_t rows = middle_divisor(n);
    Layout matrix = resized(unsqueeze(b, x, dim), dim, rows);
    matrix.sizes[dim + 1] = n / rows;
    Tensor *y = transform_complex(b, reshape(b, x, matrix), dim, direction, 1);
    Tensor *turns =
        binary(b, OP_MUL, iota(b, rows, dim, matrix.rank), iota(b, n / rows, dim + 1, matrix.rank));
    y = product(b, y, roots_at(b, turns, n, direction, x->dtype));
    y = transform_complex(b, transpose(b, y, dim, dim + 1), dim, direction, scale);
    return reshape(b, y, *layout_of(x));
}

// The least length from n on whose factors are all 2, 3 or 5.
static int64_t smooth_length(int64_t n) {
    int64_t best = INT64_MAX;
    for (int64_t fives = 1; fives < 2 * n; fives *= 5) {
        for (int64_t odd = fives; odd < min_int(2 * n, 100 * fives); odd *= 3) {
            int64_t length = 8 * odd;
            while (length < n)
                length *= 2;
            best = min_int(best, length);
        }
    }
    return best;
}

// exp(-pi i k^2 / n)
static Tensor *chirp(Builder *b, Tensor *k, int64_t n, Direction direction, DType dtype) {
    Tensor *turns = with_size(b, OP_REM, binary(b, OP_MUL, k, k), 2 * n);
    return roots_at(b, turns, 2 * n, direction, dtype);
}

static Tensor *weighted(Builder *b, Tensor *x, int dim, Tensor *weights) {
    return product(b, narrow(b, x, dim, 0, count_of(weights)),
                   placed_at(b, weights, dim, rank_of(x)));
}

// The job has an `after`. The builtin can weight each line while it has it in the cache.
static Tensor *transform_weighted(Builder *b, Tensor *x, Job job) {
    if (suits_lines(x, job.dim, job.length))
        return transform_lines(b, x, COMPLEX_TO_COMPLEX, job);
    x = job.before ? with_length(b, weighted(b, x, job.dim, job.before), job.dim, job.length) : x;
    return weighted(b, transform_complex(b, x, job.dim, job.direction, job.scale), job.dim,
                    job.after);
}

// Bluestein's way, for a length with a large prime factor. Since jk = (j^2 + k^2 - (k - j)^2) / 2,
// the transform is a convolution with a chirp, and that can be done at any longer length.
static Tensor *transform_by_chirps(Builder *b, Tensor *x, int dim, Direction direction,
                                   double scale) {
    int64_t n = sizes_of(x)[dim];
    if (n > INT32_MAX)
        unsupported("a length with a large prime factor must be below 2^31");
    int64_t longer = smooth_length(2 * n - 1);
    Tensor *places = iota(b, longer, 0, 1);
    Tensor *distances =
        binary(b, OP_MIN, places, binary(b, OP_SUB, size_constant(b, places, longer), places));
    Tensor *filter = chirp(b, distances, n, direction == FORWARD ? INVERSE : FORWARD, x->dtype);
    filter = transform_complex(b, filter, 0, FORWARD, scale / (double)longer);
    Tensor *weights = chirp(b, iota(b, n, 0, 1), n, direction, x->dtype);
    Tensor *y = transform_weighted(b, x, (Job){dim, longer, FORWARD, 1, weights, filter});
    return transform_weighted(b, y, (Job){dim, longer, INVERSE, 1, NULL, weights});
}

Tensor *transform_complex(Builder *b, Tensor *x, int dim, Direction direction, double scale) {
    int64_t n = sizes_of(x)[dim];
    if (!count_of(x))
        return finish(b, x, x->dtype);
    if (suits_lines(x, dim, n))
        return transform_lines(b, x, COMPLEX_TO_COMPLEX, (Job){dim, n, direction, .scale = scale});
    return has_small_factors(n) ? transform_as_matrix(b, x, dim, direction, scale)
                                : transform_by_chirps(b, x, dim, direction, scale);
}

static bool suits_real_lines(const Tensor *x, int dim, int64_t n) {
    return n % 2 == 0 && count_of(x) && suits_lines(x, dim, n / 2);
}

Tensor *transform_real(Builder *b, Tensor *x, int dim, double scale) {
    int64_t n = sizes_of(x)[dim];
    if (suits_real_lines(x, dim, n))
        return transform_lines(b, x, REAL_TO_HALF, (Job){dim, n, FORWARD, .scale = scale});
    DType dtype = dtype_with_parts(x->dtype);
    Tensor *all = transform_complex(b, cast(b, x, dtype), dim, FORWARD, scale);
    return finish(b, narrow(b, all, dim, 0, n / 2 + 1), dtype);
}

// The frequencies that are left out add as much to the real part as those that they mirror.
Tensor *transform_to_real(Builder *b, Tensor *half, int dim, int64_t length, double scale) {
    if (suits_real_lines(half, dim, length))
        return transform_lines(b, half, HALF_TO_REAL, (Job){dim, length, INVERSE, .scale = scale});
    Complex z = parts_of(b, half);
    Tensor *doubled = with_constant(b, OP_MUL, iota(b, length / 2 + 1, dim, rank_of(half)), 2);
    Tensor *is_mirrored =
        binary(b, OP_AND, is_positive(b, doubled), with_size(b, OP_LT, doubled, length));
    z = (Complex){where(b, is_mirrored, with_constant(b, OP_MUL, z.real, 2), z.real),
                  only_where(b, is_mirrored, with_constant(b, OP_MUL, z.imaginary, 2))};
    Layout layout = row_major_like(half);
    Tensor *all = with_length(b, from_parts(b, z, &layout), dim, length);
    return finish(b, transform_complex(b, all, dim, INVERSE, scale), z.real->dtype);
}
