// The eigenvalues of a symmetric matrix, and the singular values of any, with their vectors.
//
// Both take two steps. Reflectors first reduce the matrix to a *band*: a diagonal, and one line
// beside it. Sweeps of rotations then shrink that second line until it is negligible. Each sweep is
// a step of the QR algorithm, done without forming the shifted matrix. The vectors start as the
// products of the reflectors, and take every rotation. See Golub and Van Loan's "Matrix
// Computations", sections 8.3 and 8.6.
#include "ops/linalg/dense/batches.h"
#include "ops/linalg/dense/reflectors.h"

#include <float.h>

enum { SPECTRUM_VECTORS = FIRST_OWN_SETTING };
enum { DIAGONAL, BESIDE, LEFT_TAUS, RIGHT_TAUS, SPARE, SHORT_LINES };

typedef struct Band {
    int64_t size;
    double *d; // the diagonal
    double *e; // element k joins k and k + 1
    // Their lines are the vectors. Those that are not wanted have no length.
    Lines left;
    Lines right;
    double negligible;
} Band;

// ---- Sweeps ----

// It turns (x, y) into (length, 0).
typedef struct Rotation {
    double cosine;
    double sine;
    double length;
} Rotation;

static Rotation rotation_of(double x, double y) {
    double square = x * x + y * y;
    if (square < 0x1p-900) {
        double length = hypot(x, y);
        return length == 0 ? (Rotation){1, 0, 0} : (Rotation){x / length, y / length, length};
    }
    // A sweep waits for each rotation in turn. This way the root and the division overlap.
    double inverse = 1 / square;
    double length = sqrt(square);
    return (Rotation){x * inverse * length, y * inverse * length, length};
}

// The eigenvalue of a symmetric 2 x 2 matrix that is nearer to its last element. Shifting by that
// of a band's last corner makes the last `e` vanish in about two sweeps.
static double wilkinson_shift(double first, double beside, double last) {
    double half = (first - last) / 2;
    return last - beside * beside / (half + copysign(sqrt(half * half + beside * beside), half));
}

// The first rotation is the shifted matrix's. It puts a bulge outside the band, which each later
// one moves down a place.
static void sweep_symmetric(const Band *band, int64_t low, int64_t high) {
    double *d = band->d;
    double *e = band->e;
    double x = d[low] - wilkinson_shift(d[high - 1], e[high - 1], d[high]);
    double bulge = e[low];
    double diagonal = d[low];
    double beside = e[low];
    for (int64_t k = low; k < high; k++) {
        Rotation r = rotation_of(x, bulge);
        if (k > low)
            e[k - 1] = r.length;
        double turn = (d[k + 1] - diagonal) * r.sine + 2 * beside * r.cosine;
        d[k] = diagonal + r.sine * turn;
        diagonal = d[k + 1] - r.sine * turn;
        x = r.cosine * turn - beside;
        bulge = r.sine * e[k + 1];
        beside = r.cosine * e[k + 1];
        rotate_lines(band->left, k, k + 1, r.cosine, r.sine);
    }
    d[high] = diagonal;
    e[high - 1] = x;
}

// No sweep can pass a zero on the diagonal. But the rest of that row can be rotated into those
// below, which splits the band.
static void clear_row(const Band *band, int64_t row, int64_t high) {
    double left_over = band->e[row];
    band->d[row] = band->e[row] = 0;
    for (int64_t k = row + 1; k <= high; k++) {
        Rotation r = rotation_of(band->d[k], left_over);
        band->d[k] = r.length;
        left_over = -r.sine * band->e[k];
        band->e[k] *= r.cosine;
        rotate_lines(band->left, k, row, r.cosine, r.sine);
    }
}

// The symmetric sweep of B'B, done on the bidiagonal B itself, by rotating columns and rows in
// turn.
static void sweep_singular(const Band *band, int64_t low, int64_t high) {
    double *d = band->d;
    double *e = band->e;
    for (int64_t k = high - 1; k >= low; k--)
        if (fabs(d[k]) <= band->negligible) {
            clear_row(band, k, high);
            return;
        }
    double above = high - 1 > low ? e[high - 2] : 0;
    double shift =
        wilkinson_shift(d[high - 1] * d[high - 1] + above * above, d[high - 1] * e[high - 1],
                        d[high] * d[high] + e[high - 1] * e[high - 1]);
    double x = d[low] * d[low] - shift;
    double bulge = d[low] * e[low];
    double diagonal = d[low];
    double beside = e[low];
    for (int64_t k = low; k < high; k++) {
        Rotation r = rotation_of(x, bulge);
        if (k > low)
            e[k - 1] = r.length;
        rotate_lines(band->right, k, k + 1, r.cosine, r.sine);
        double upper = r.cosine * beside - r.sine * diagonal;
        double lower = r.cosine * d[k + 1];
        r = rotation_of(r.cosine * diagonal + r.sine * beside, r.sine * d[k + 1]);
        d[k] = r.length;
        x = r.cosine * upper + r.sine * lower;
        diagonal = r.cosine * lower - r.sine * upper;
        bulge = r.sine * e[k + 1];
        beside = r.cosine * e[k + 1];
        rotate_lines(band->left, k, k + 1, r.cosine, r.sine);
    }
    d[high] = diagonal;
    e[high - 1] = x;
}

// Sweeps the last stretch in which no `e` is negligible, until there is none. False if that takes
// too long. An `e` that is small beside its neighbours need not be so for float64's sake, if the
// results will be rounded to float32.
static bool diagonalise(Band *band, bool is_symmetric, DType dtype) {
    enum { MOST_SWEEPS_FOR_EACH = 30 };
    const double *d = band->d;
    double *e = band->e;
    double tolerance = dtype == TENON_FLOAT32 ? 0x1p-34 : DBL_EPSILON / 2;
    double norm = 0;
    for (int64_t k = 0; k < band->size; k++)
        norm = fabs(d[k]) + fabs(e[k]) > norm ? fabs(d[k]) + fabs(e[k]) : norm;
    band->negligible = norm * DBL_EPSILON / 4;
    int64_t sweeps_left = MOST_SWEEPS_FOR_EACH * band->size;
    for (int64_t high = band->size - 1; high > 0;) {
        int64_t low = high;
        while (low > 0 && fabs(e[low - 1]) > band->negligible &&
               fabs(e[low - 1]) > tolerance * (fabs(d[low - 1]) + fabs(d[low])))
            low--;
        if (low > 0)
            e[low - 1] = 0;
        if (low == high)
            high--;
        else if (!sweeps_left--)
            return false;
        else if (is_symmetric)
            sweep_symmetric(band, low, high);
        else
            sweep_singular(band, low, high);
    }
    return true;
}

// Into rising order of the values times `sign`. Selection moves each vector only once.
static void sort_band(const Band *band, double sign) {
    for (int64_t k = 0; k + 1 < band->size; k++) {
        int64_t best = k;
        double least = sign * band->d[k];
        for (int64_t i = k + 1; i < band->size; i++) {
            double value = sign * band->d[i];
            best = value < least ? i : best;
            least = value < least ? value : least;
        }
        swap_numbers(&band->d[k], &band->d[best]);
        swap_lines(band->left, k, best);
        swap_lines(band->right, k, best);
    }
}

// Every job has the same spaces: the matrix, the short lines, and the two sets of vectors.
static Band band_of(const Job *job) {
    Band band = {job->spaces[0].count, line_at(job->spaces[1], DIAGONAL),
                 line_at(job->spaces[1], BESIDE), job->spaces[2], .right = job->spaces[3]};
    if (band.size)
        band.e[band.size - 1] = 0;
    return band;
}

static void store_values(const Job *job, const Band *band, double scale) {
    if (scale != 1)
        for (int64_t k = 0; k < band->size; k++)
            band->d[k] /= scale;
    store_rows(job->results[1], job->spaces[1]);
}

// ---- Symmetric matrices ----

// Each reflector H is applied from both sides at once: H A H = A - v w' - w v', where w is
// tau A v, less half of its part along v.
static void tridiagonalise(Lines a, const Band *band, double *taus, double *w) {
    for (int64_t k = 0; k < a.count; k++) {
        band->d[k] = line_at(a, k)[k];
        if (k + 1 == a.count)
            break;
        Reflector h = make_reflector(line_at(a, k), k + 1, a.length, &band->e[k]);
        taus[k] = h.tau;
        if (h.tau == 0)
            continue;
        Lines rest = lines_from(a, h.start);
        clear(w, a.length);
        subtract_combination(w, rest, (Factors){h.v + h.start, 1}, h.start);
        multiply_line(w, h.start, a.length, -h.tau);
        double along = h.tau / 2 * dot(w, h.v, h.start, a.length);
        subtract_combination(w, lines_between(a, k, k + 1), (Factors){&along, 0}, h.start);
        subtract_outer(rest, (Factors){h.v + h.start, 1}, w, h.start);
        subtract_outer(rest, (Factors){w + h.start, 1}, h.v, h.start);
    }
}

static int decompose_one_symmetric(const Job *job) {
    Lines a = job->spaces[0];
    double *taus = line_at(job->spaces[1], LEFT_TAUS);
    double *spare = line_at(job->spaces[1], SPARE);
    load_rows(a, job->operands[0]);
    for (int64_t i = 0; i < a.count; i++)
        for (int64_t j = 0; j < i; j++)
            line_at(a, j)[i] = line_at(a, i)[j];
    double greatest = greatest_magnitude(a);
    // LAPACK has formulas for up to 2 x 2, which cannot fail.
    if (!isfinite(greatest) && a.count > 1) {
        spoil_results(job);
        return isnan(greatest) && a.count > 2 ? NOT_FINITE : 0;
    }
    double scale = factor_into_range(greatest);
    multiply_lines(a, scale);
    Band band = band_of(job);
    tridiagonalise(a, &band, taus, spare);
    multiply_reflectors(band.left, a, taus, 1, spare);
    if (!diagonalise(&band, true, job->operands[0].dtype))
        return 1;
    sort_band(&band, 1);
    store_columns(job->results[0], band.left);
    store_values(job, &band, scale);
    return 0;
}

DEFINE_METHOD(SYMMETRIC_METHOD, decompose_one_symmetric);

static void run_symmetric(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t n = batch.rows;
    if (call->settings[SPECTRUM_VECTORS] != NO_VECTORS) {
        add_matrices(&batch, 0, n, n, BY_COLUMNS);
        batch.spaces[2] = space(n, n);
    }
    add_vectors(&batch, 1, batch.dtype, n);
    batch.spaces[0] = space(n, n);
    batch.spaces[1] = space(SHORT_LINES, n);
    run_batch(&batch, SYMMETRIC_METHOD);
}

// ---- Any matrix ----

// The lines are the columns of a tall matrix. Reflectors clear a column and a row in turn. Those of
// the columns stay in `a`, and those of the rows go to `rows`.
static void bidiagonalise(Lines a, Lines rows, const Band *band, Lines short_lines) {
    double *spare = line_at(short_lines, SPARE);
    for (int64_t k = 0; k < a.count; k++) {
        Reflector h = make_reflector(line_at(a, k), k, a.length, &band->d[k]);
        line_at(short_lines, LEFT_TAUS)[k] = h.tau;
        if (k + 1 == a.count)
            break;
        reflect_lines(lines_from(a, k + 1), h, spare);
        double *row = line_at(rows, k);
        clear(row, rows.length);
        for (int64_t j = k + 1; j < a.count; j++)
            row[j] = line_at(a, j)[k];
        h = make_reflector(row, k + 1, rows.length, &band->e[k]);
        line_at(short_lines, RIGHT_TAUS)[k] = h.tau;
        reflect_across(a, h, k + 1, spare);
    }
}

// A wide matrix is decomposed as its transpose, in which the two sets of vectors change places.
static int decompose_one_singular(const Job *job) {
    Lines a = job->spaces[0];
    Lines short_lines = job->spaces[1];
    Lines rows = job->spaces[4];
    bool is_wide = job->operands[0].rows < job->operands[0].columns;
    load_rows(a, is_wide ? job->operands[0] : transposed(job->operands[0]));
    double greatest = greatest_magnitude(a);
    if (!isfinite(greatest)) {
        spoil_results(job);
        return isnan(greatest) ? NOT_FINITE : 0;
    }
    double scale = factor_into_range(greatest);
    multiply_lines(a, scale);
    Band band = band_of(job);
    bidiagonalise(a, rows, &band, short_lines);
    double *spare = line_at(short_lines, SPARE);
    multiply_reflectors(band.left, a, line_at(short_lines, LEFT_TAUS), 0, spare);
    multiply_reflectors(band.right, rows, line_at(short_lines, RIGHT_TAUS), 1, spare);
    if (!diagonalise(&band, false, job->operands[0].dtype))
        return 1;
    for (int64_t k = 0; k < band.size; k++) {
        multiply_line(line_at(band.right, k), 0, band.right.length, copysign(1, band.d[k]));
        band.d[k] = fabs(band.d[k]);
    }
    sort_band(&band, -1);
    store_columns(job->results[0], is_wide ? band.right : band.left);
    store_values(job, &band, scale);
    store_rows(job->results[2], is_wide ? band.left : band.right);
    return 0;
}

DEFINE_METHOD(SINGULAR_METHOD, decompose_one_singular);

static void run_singular(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t shorter = min_int(batch.rows, batch.columns);
    int64_t longer = max_int(batch.rows, batch.columns);
    if (call->settings[SPECTRUM_VECTORS] != NO_VECTORS) {
        bool is_thin = call->settings[SPECTRUM_VECTORS] == THIN_VECTORS;
        add_matrices(&batch, 0, batch.rows, is_thin ? shorter : batch.rows, BY_COLUMNS);
        add_matrices(&batch, 2, is_thin ? shorter : batch.columns, batch.columns, BY_COLUMNS);
        batch.spaces[2] = space(is_thin ? shorter : longer, longer);
        batch.spaces[3] = space(shorter, shorter);
    }
    add_vectors(&batch, 1, batch.dtype, shorter);
    batch.spaces[0] = space(shorter, longer);
    batch.spaces[1] = space(SHORT_LINES, longer);
    batch.spaces[4] = space(shorter, shorter);
    run_batch(&batch, SINGULAR_METHOD);
}

static Spectrum decompose(Builder *b, void (*run)(const BuiltinCall *call), Tensor *a,
                          Vectors vectors) {
    Spectrum found;
    call_on_batch(b, (Builtin){run, .settings = {NO_CONVERGENCE, vectors}, .result_count = 3},
                  (Tensor *[JOB_OPERANDS]){a},
                  (Tensor * *[]){&found.left, &found.values, &found.right});
    return found;
}

Spectrum decompose_symmetric(Builder *b, Tensor *a, Vectors vectors) {
    return decompose(b, run_symmetric, a, vectors);
}

Spectrum decompose_singular(Builder *b, Tensor *a, Vectors vectors) {
    return decompose(b, run_singular, a, vectors);
}
