// The QR factorisation, and least squares.
#include "ops/linalg/dense/batches.h"
#include "ops/linalg/dense/reflectors.h"
#include "ops/linalg/dense/triangles.h"

// The lines are columns. Clears column k below the diagonal, which then holds the reflector that
// did so. R's own diagonal element is given apart.
static Reflector reduce_column(Lines a, int64_t k, double *diagonal, double *spare) {
    Reflector h = make_reflector(line_at(a, k), k, a.length, diagonal);
    reflect_lines(lines_from(a, k + 1), h, spare);
    return h;
}

static void set_diagonal(Lines a, const double *diagonal, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        line_at(a, k)[k] = diagonal[k];
}

// ---- QR ----

enum { QR_INNER = FIRST_OWN_SETTING, QR_GIVES };
enum { GIVES_REFLECTORS, GIVES_R, GIVES_BOTH };
enum { TAUS, DIAGONAL, SPARE, SHORT_LINES };

static int factor_one_qr(const Job *job) {
    Lines a = job->spaces[0];
    Lines q = job->spaces[1];
    double *taus = line_at(job->spaces[2], TAUS);
    double *diagonal = line_at(job->spaces[2], DIAGONAL);
    double *spare = line_at(job->spaces[2], SPARE);
    int64_t steps = min_int(a.count, a.length);
    load_columns(a, job->operands[0]);
    for (int64_t k = 0; k < steps; k++)
        taus[k] = reduce_column(a, k, &diagonal[k], spare).tau;
    multiply_reflectors(q, lines_between(a, 0, steps), taus, 0, spare);
    set_diagonal(a, diagonal, steps);
    if (job->settings[QR_GIVES] != GIVES_REFLECTORS)
        for (int64_t k = 0; k < steps; k++)
            clear_from(line_at(a, k), k + 1, job->results[0].rows);
    store_columns(job->results[0], a);
    store_columns(job->results[1], q);
    store_rows(job->results[2], job->spaces[2]);
    return 0;
}

DEFINE_METHOD(QR_METHOD, factor_one_qr);

static void run_qr(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t inner = call->settings[QR_INNER];
    add_matrices(&batch, 0, inner, batch.columns, BY_COLUMNS);
    if (call->settings[QR_GIVES] == GIVES_BOTH) {
        add_matrices(&batch, 1, batch.rows, inner, BY_COLUMNS);
        batch.spaces[1] = space(inner, batch.rows);
    } else if (call->settings[QR_GIVES] == GIVES_REFLECTORS) {
        add_vectors(&batch, 2, batch.dtype, min_int(batch.rows, batch.columns));
    }
    batch.spaces[0] = space(batch.columns, batch.rows);
    batch.spaces[2] = space(SHORT_LINES, max_int(inner, batch.columns));
    run_batch(&batch, QR_METHOD);
}

Reflectors factor_into_reflectors(Builder *b, Tensor *a) {
    Builtin qr = {run_qr, .settings = {IGNORE_FAILURE, size_from_end(a, 2), GIVES_REFLECTORS},
                  .result_count = 3};
    Reflectors found;
    Tensor *no_q;
    call_on_batch(b, qr, (Tensor *[JOB_OPERANDS]){a},
                  (Tensor * *[]){&found.vectors, &no_q, &found.taus});
    return found;
}

Qr factor_qr(Builder *b, Tensor *a, int64_t inner, bool gives_q) {
    Builtin qr = {run_qr, .settings = {IGNORE_FAILURE, inner, gives_q ? GIVES_BOTH : GIVES_R},
                  .result_count = 2};
    Qr found;
    call_on_batch(b, qr, (Tensor *[JOB_OPERANDS]){a}, (Tensor * *[]){&found.r, &found.q});
    return found;
}

// ---- Products with Q ----

enum { PRODUCT_TRANSPOSES = FIRST_OWN_SETTING, PRODUCT_ORDER };

static int apply_to_one(const Job *job) {
    Lines vectors = job->spaces[0];
    Lines x = job->spaces[1];
    const double *taus = line_at(job->spaces[2], TAUS);
    double *spare = line_at(job->spaces[2], SPARE);
    if (!x.length)
        return 0;
    load_columns(vectors, job->operands[0]);
    load_rows(job->spaces[2], job->operands[1]);
    vectors.count = job->operands[1].columns;
    for (int64_t k = 0; k < vectors.count; k++)
        line_at(vectors, k)[k] = 1;
    if (job->operands[2].rows) {
        load_columns(x, job->operands[2]);
        for (int64_t done = 0; done < vectors.count; done++) {
            int64_t k = job->settings[PRODUCT_TRANSPOSES] ? done : vectors.count - 1 - done;
            reflect_lines(x, (Reflector){line_at(vectors, k), k, taus[k]}, spare);
        }
    } else {
        multiply_reflectors(x, vectors, taus, 0, spare);
    }
    store_columns(job->results[0], x);
    return 0;
}

DEFINE_METHOD(PRODUCT_METHOD, apply_to_one);

static void run_product(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t columns = columns_of_operand(call, 2, batch.columns);
    add_matrices(&batch, 0, batch.rows, columns, (MatrixOrder)call->settings[PRODUCT_ORDER]);
    batch.spaces[0] = space(batch.columns, batch.rows);
    batch.spaces[1] = space(columns, batch.rows);
    batch.spaces[2] = space(SHORT_LINES, max_int(columns, batch.columns));
    run_batch(&batch, PRODUCT_METHOD);
}

Tensor *apply_reflectors(Builder *b, Reflectors q, bool transposes, Tensor *x, MatrixOrder order) {
    Builtin apply = {run_product, .settings = {IGNORE_FAILURE, transposes, order},
                     .result_count = 1};
    Tensor *product;
    call_on_batch(b, apply, (Tensor *[]){q.vectors, q.taus, x}, (Tensor * *[]){&product});
    return product;
}

// ---- Least squares ----

enum { FIT_CUTOFF = FIRST_OWN_SETTING };

typedef struct Fitting {
    Lines a;       // by columns
    Lines x;       // by rows: B at first, and X in the end
    Lines wide;    // for the rows of R, if there are fewer of those than unknowns
    double *swaps; // the column that changed places with each
    double *taus;
    double *diagonal;
    double *spare;
} Fitting;

// QR in which each step takes the longest column that is left, so that R's diagonal falls. It ends
// when that is negligible, and gives the number of steps: the rank. B is reflected along with A.
static int64_t reduce_longest_first(const Fitting *f, double cutoff) {
    int64_t steps = min_int(f->a.count, f->a.length);
    for (int64_t k = 0; k < steps; k++) {
        int64_t best = k;
        double longest = 0;
        for (int64_t j = k; j < f->a.count; j++) {
            double square = dot(line_at(f->a, j), line_at(f->a, j), k, f->a.length);
            best = square > longest ? j : best;
            longest = square > longest ? square : longest;
        }
        if (longest == 0 || (k && sqrt(longest) <= cutoff * fabs(f->diagonal[0])))
            return k;
        f->swaps[k] = (double)best;
        swap_lines(f->a, k, best);
        Reflector h = reduce_column(f->a, k, &f->diagonal[k], f->spare);
        reflect_across(lines_between(f->x, 0, f->a.length), h, 0, f->spare);
    }
    return steps;
}

// R is wide, so many X satisfy it. With R' = Z S, the shortest is Z Y, where S' Y = B.
static void solve_for_shortest(const Fitting *f, int64_t rank) {
    Lines rows = lines_between(f->wide, 0, rank);
    for (int64_t i = 0; i < rank; i++) {
        clear(line_at(rows, i), rows.length);
        for (int64_t j = i; j < rows.length; j++)
            line_at(rows, i)[j] = line_at(f->a, j)[i];
    }
    for (int64_t k = 0; k < rank; k++)
        f->taus[k] = reduce_column(rows, k, &f->diagonal[k], f->spare).tau;
    set_diagonal(rows, f->diagonal, rank);
    substitute(sheet_of_rows(rows), lines_between(f->x, 0, rank), false, false);
    Lines x = lines_between(f->x, 0, rows.length);
    for (int64_t i = rank; i < x.count; i++)
        clear(line_at(x, i), x.length);
    for (int64_t k = rank - 1; k >= 0; k--) {
        line_at(rows, k)[k] = 1;
        reflect_across(x, (Reflector){line_at(rows, k), k, f->taus[k]}, 0, f->spare);
    }
}

static int fit_one(const Job *job) {
    Lines lines = job->spaces[3];
    Fitting f = {job->spaces[0],       job->spaces[1],       job->spaces[2],
                 job->spaces[4].data,  line_at(lines, TAUS), line_at(lines, DIAGONAL),
                 line_at(lines, SPARE)};
    load_columns(f.a, job->operands[0]);
    load_rows(f.x, job->operands[1]);
    double greatest = greatest_magnitude(f.a);
    if (!isfinite(greatest)) {
        spoil_results(job);
        return isnan(greatest) ? NOT_FINITE : 0;
    }
    double scale = factor_into_range(greatest);
    multiply_lines(f.a, scale);
    int64_t rank = reduce_longest_first(&f, float_of_setting(job->settings[FIT_CUTOFF]));
    set_diagonal(f.a, f.diagonal, rank);
    Lines x = lines_between(f.x, 0, f.a.count);
    if (rank == x.count)
        substitute(transposed(sheet_of_rows(f.a)), x, true, false);
    else
        solve_for_shortest(&f, rank);
    for (int64_t k = rank - 1; k >= 0; k--)
        swap_lines(x, k, (int64_t)f.swaps[k]);
    multiply_lines(x, scale);
    store_rows(job->results[0], f.x);
    *(int64_t *)job->results[1].data = rank;
    bool needs_full_rank = job->settings[SETTING_FAILURE] == NOT_OF_FULL_RANK;
    return needs_full_rank && rank && rank < min_int(f.a.count, f.a.length);
}

DEFINE_METHOD(FIT_METHOD, fit_one);

static void run_fit(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t sides = columns_of_operand(call, 1, 0);
    int64_t longer = max_int(batch.rows, batch.columns);
    add_matrices(&batch, 0, longer, sides, BY_COLUMNS);
    add_numbers(&batch, 1, TENON_INT64);
    batch.spaces[0] = space(batch.columns, batch.rows);
    batch.spaces[1] = space(longer, sides);
    batch.spaces[2] = space(min_int(batch.rows, batch.columns), batch.columns);
    batch.spaces[3] = space(SHORT_LINES, max_int(batch.columns, sides));
    batch.spaces[4] = space(1, batch.columns);
    run_batch(&batch, FIT_METHOD);
}

Fit fit_least_squares(Builder *b, Tensor *a, Tensor *sides, double cutoff, bool needs_full_rank) {
    Builtin fit = {
        run_fit,
        .settings = {needs_full_rank ? NOT_OF_FULL_RANK : NO_CONVERGENCE, setting_of_float(cutoff)},
        .result_count = 2};
    Fit found;
    call_on_batch(b, fit, (Tensor *[JOB_OPERANDS]){a, sides},
                  (Tensor * *[]){&found.x, &found.rank});
    return found;
}
