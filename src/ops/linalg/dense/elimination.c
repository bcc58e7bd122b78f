// Gaussian elimination: the LU and Cholesky factorisations, and the solution of systems.
#include "ops/linalg/dense/batches.h"
#include "ops/linalg/dense/triangles.h"

// ---- LU ----

// The lines are rows. Subtracts from each one below row k the multiple of that row which clears
// column k, and leaves the factor in that place. The vector that holds the column is stored whole,
// since a CPU is slow to load a vector of which it has just stored one lane.
static void eliminate_column(Lines a, int64_t k) {
    const double *top = line_at(a, k);
    double pivot = top[k];
    int64_t at = vector_start(k);
    Vector head = VECTOR_AT(top, at);
    LaneMask is_later = (LaneMask){0, 1, 2, 3} > k - at;
    LaneMask is_own = LANES_FROM[k - at] & ~is_later;
    Lines below = lines_from(a, k + 1);
    for (int64_t i = 0; i < below.count; i++) {
        double *row = line_at(below, i);
        double factor = row[k] / pivot;
        Vector reduced = VECTOR_AT(row, at) - MASKED(factor * head, is_later);
        VECTOR_AT(row, at) = BLENDED(((Vector){factor, factor, factor, factor}), is_own, reduced);
    }
    subtract_outer(below, across(below, k), top, at + LANES);
}

// The same with float32's roundings.
static void eliminate_column_in_float32(Lines a, int64_t k) {
    const double *top = line_at(a, k);
    for (int64_t i = k + 1; i < a.count; i++) {
        double *row = line_at(a, i);
        float factor = (float)row[k] / (float)top[k];
        row[k] = factor;
        for (int64_t j = k + 1; j < a.length; j++)
            row[j] = (float)row[j] - factor * (float)top[j];
    }
}

typedef struct Elimination {
    int info;
    bool is_doubtful; // some pivot is so small that float32 might have made it zero
} Elimination;

// Each step takes the greatest of a column as its pivot, and so keeps the factors of L within 1. A
// column of zeros needs no elimination; `info` is the first of those.
INLINED Elimination eliminate_in(Lines a, int32_t *pivots, bool is_float32) {
    Elimination found = {0};
    double first_pivot = 0;
    int64_t steps = min_int(a.count, a.length);
#pragma GCC unroll 4
    for (int64_t k = 0; k < steps; k++) {
        int64_t best = k;
        double greatest = fabs(line_at(a, k)[k]);
        for (int64_t i = k + 1; i < a.count; i++) {
            double size = fabs(line_at(a, i)[k]);
            best = size > greatest ? i : best;
            greatest = size > greatest ? size : greatest;
        }
        pivots[k] = (int32_t)best + 1;
        if (best != k)
            swap_lines(a, k, best);
        first_pivot = k ? first_pivot : greatest;
        found.is_doubtful |= greatest < first_pivot * 0x1p-22;
        if (greatest == 0)
            found.info = found.info ? found.info : (int)k + 1;
        else if (is_float32)
            eliminate_column_in_float32(a, k);
        else
            eliminate_column(a, k);
    }
    return found;
}

// Whether a pivot comes out as exactly zero depends on rounding: for the rows (1 2 3), (4 5 6) and
// (7 8 9), the last does in float32, but not in float64. A matrix that is singular in its own dtype
// should count as such.
__attribute__((noinline)) static int settle_doubt(Lines a, Sheet given, int32_t *pivots) {
    load_rows(a, given);
    int info = eliminate_in(a, pivots, true).info;
    if (info)
        return info;
    load_rows(a, given);
    return eliminate_in(a, pivots, false).info;
}

// For the commonest sizes the loops are written out. They would otherwise take most of the time.
static int load_and_eliminate(Lines a, Sheet given, int32_t *pivots) {
    load_rows(a, given);
    Elimination found;
    if (a.count == 3 && a.length == 3)
        found = eliminate_in((Lines){a.data, 3, 3, LANES}, pivots, false);
    else if (a.count == 4 && a.length == 4)
        found = eliminate_in((Lines){a.data, 4, 4, LANES}, pivots, false);
    else
        found = eliminate_in(a, pivots, false);
    if (found.is_doubtful && !found.info && given.dtype == TENON_FLOAT32)
        return settle_doubt(a, given, pivots);
    return found.info;
}

enum { LU_GIVES_FACTORS = FIRST_OWN_SETTING, LU_GIVES_TERMS };

// LU and the solution of systems both have their factors as result 1, and their pivots as result 2.
// Pivots that are not wanted are kept in a space.
static int32_t *pivots_of(const Job *job) {
    return (int32_t *)(job->results[2].rows ? job->results[2].data : (char *)job->spaces[1].data);
}

static int factor_one_lu(const Job *job) {
    Lines a = job->spaces[0];
    int32_t *pivots = pivots_of(job);
    int info = load_and_eliminate(a, job->operands[0], pivots);
    store_rows(job->results[1], a);
    double *terms = (double *)job->results[0].data;
    for (int64_t k = 0; k < job->results[0].columns; k++)
        terms[k] = line_at(a, k)[k] * (1 - 2 * (pivots[k] != k + 1));
    return info;
}

DEFINE_METHOD(LU_METHOD, factor_one_lu);

static void run_lu(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t steps = min_int(batch.rows, batch.columns);
    if (call->settings[LU_GIVES_FACTORS]) {
        add_matrices(&batch, 1, batch.rows, batch.columns, BY_COLUMNS);
        add_vectors(&batch, 2, TENON_INT32, steps);
    }
    if (call->settings[LU_GIVES_TERMS])
        add_vectors(&batch, 0, TENON_FLOAT64, steps);
    else
        batch.info = add_numbers(&batch, 3, TENON_INT32);
    batch.spaces[0] = space(batch.rows, batch.columns);
    batch.spaces[1] = space(1, steps);
    run_batch(&batch, LU_METHOD);
}

static Determinant call_lu(Builder *b, Tensor *a, Failure failure, bool gives_factors,
                           bool gives_terms) {
    Builtin lu = {run_lu, .settings = {failure, gives_factors, gives_terms}, .result_count = 4};
    Determinant found;
    call_on_batch(
        b, lu, (Tensor *[JOB_OPERANDS]){a},
        (Tensor * *[]){&found.terms, &found.lu.factors, &found.lu.pivots, &found.lu.info});
    return found;
}

Lu factor_lu(Builder *b, Tensor *a, Failure failure) {
    return call_lu(b, a, failure, true, false).lu;
}

Determinant factor_determinant(Builder *b, Tensor *a, bool gives_factors) {
    return call_lu(b, a, IGNORE_FAILURE, gives_factors, true);
}

// ---- Pivots that the caller gives ----

// Gives the place of the first that names no row, or 0.
static int load_pivots(int32_t *pivots, Sheet given, int64_t rows) {
    for (int64_t k = 0; k < given.columns; k++) {
        pivots[k] = ((const int32_t *)given.data)[k * given.column_stride];
        if (pivots[k] < 1 || pivots[k] > rows)
            return (int)k + 1;
    }
    return 0;
}

// Of a single right-hand side, the elements are packed, and count as lines with a stride of 1.
static void swap_by_pivots(Lines x, const int32_t *pivots, int64_t count, bool undoes) {
    for (int64_t done = 0; done < count; done++) {
        int64_t k = undoes ? count - 1 - done : done;
        if (pivots[k] == k + 1)
            continue;
        if (x.stride == 1)
            swap_numbers(&x.data[k], &x.data[pivots[k] - 1]);
        else
            swap_lines(x, k, pivots[k] - 1);
    }
}

static int make_one_permutation(const Job *job) {
    Lines p = job->spaces[0];
    int32_t *pivots = (int32_t *)job->spaces[1].data;
    int info = load_pivots(pivots, job->operands[1], p.count);
    if (info)
        return info;
    set_identity(p);
    swap_by_pivots(p, pivots, job->operands[1].columns, true);
    store_rows(job->results[0], p);
    return 0;
}

DEFINE_METHOD(PERMUTATION_METHOD, make_one_permutation);

static void run_permutation(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    add_matrices(&batch, 0, batch.rows, batch.rows, BY_ROWS);
    batch.spaces[0] = space(batch.rows, batch.rows);
    batch.spaces[1] = space(1, batch.rows);
    run_batch(&batch, PERMUTATION_METHOD);
}

Tensor *permutation_matrix(Builder *b, Lu lu) {
    Tensor *p;
    call_on_batch(b, (Builtin){run_permutation, .settings = {BAD_PIVOT}, .result_count = 1},
                  (Tensor *[JOB_OPERANDS]){lu.factors, lu.pivots}, (Tensor * *[]){&p});
    return p;
}

// ---- Cholesky ----

enum { CHOLESKY_ORDER = FIRST_OWN_SETTING };

// The lines are columns. Each is reduced by those before it, and divided by the root of what is
// then on the diagonal. If that is not positive, all that follows it stays as it was, as in LAPACK.
static int factor_one_cholesky(const Job *job) {
    Lines a = job->spaces[0];
    load_columns(a, job->operands[0]);
    int info = 0;
    for (int64_t k = 0; k < a.count; k++) {
        double *column = line_at(a, k);
        Lines earlier = lines_between(a, 0, k);
        clear(column, vector_start(k));
        Vector *head = (Vector *)(column + vector_start(k));
        *head = MASKED(*head, LANES_FROM[k % LANES]);
        if (info)
            continue;
        subtract_combination(column, earlier, across(earlier, k), k);
        double square = column[k];
        if (square > 0) {
            double root = sqrt(square);
            divide_line(column, k + 1, a.length, root);
            column[k] = root;
        } else {
            info = (int)k + 1;
            for (int64_t i = k + 1; i < a.length; i++)
                column[i] = element_at_place(job->operands[0], i, k);
        }
    }
    store_columns(job->results[0], a);
    return info;
}

DEFINE_METHOD(CHOLESKY_METHOD, factor_one_cholesky);

static void run_cholesky(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    add_matrices(&batch, 0, batch.rows, batch.rows, (MatrixOrder)call->settings[CHOLESKY_ORDER]);
    if (call->settings[SETTING_FAILURE] == IGNORE_FAILURE)
        batch.info = add_numbers(&batch, 1, TENON_INT32);
    batch.spaces[0] = space(batch.rows, batch.rows);
    run_batch(&batch, CHOLESKY_METHOD);
}

Cholesky factor_cholesky(Builder *b, Tensor *a, MatrixOrder order, Failure failure) {
    Cholesky found;
    call_on_batch(b, (Builtin){run_cholesky, .settings = {failure, order}, .result_count = 2},
                  (Tensor *[JOB_OPERANDS]){a}, (Tensor * *[]){&found.factor, &found.info});
    return found;
}

// ---- Systems ----

enum {
    SYSTEM_FORM = FIRST_OWN_SETTING,
    SYSTEM_TRANSPOSES,
    SYSTEM_ORDER,
    SYSTEM_GIVES_INFO,
    SYSTEM_GIVES_FACTORS
};

// The columns of B that are solved together. They stay in the first-level cache.
enum { PANEL = STRIP * LANES };

// Every form comes to a lower triangle, an upper one, or both in that order. Transposing makes each
// the other, and moves the swaps of LU to the end.
INLINED void solve_in_place(const Job *job, Sheet a, const int32_t *pivots, Lines x) {
    Form form = (Form)job->settings[SYSTEM_FORM];
    bool transposes = job->settings[SYSTEM_TRANSPOSES];
    bool is_lu = form == GENERAL || form == LU_FACTORS;
    bool has[] = {form != UPPER && form != UNIT_UPPER, form != LOWER && form != UNIT_LOWER};
    bool is_unit[] = {is_lu || form == UNIT_LOWER, form == UNIT_UPPER};
    if (is_lu && !transposes)
        swap_by_pivots(x, pivots, x.count, false);
    for (int is_upper = 0; is_upper < 2; is_upper++) {
        int stored = is_upper != transposes;
        Sheet t = transposes || (is_upper && form == CHOLESKY_FACTOR) ? transposed(a) : a;
        if (has[stored] && x.stride == 1)
            substitute_one(t, x.data, x.count, is_upper, is_unit[stored]);
        else if (has[stored])
            substitute(t, x, is_upper, is_unit[stored]);
    }
    if (is_lu && transposes)
        swap_by_pivots(x, pivots, x.count, true);
}

static void solve_for_vector(const Job *job, Sheet a, const int32_t *pivots) {
    Lines x = {job->spaces[2].data, 1, a.rows, 0};
    load_columns(x, job->operands[1]);
    solve_in_place(job, a, pivots, (Lines){x.data, a.rows, 1, 1});
    store_columns(job->results[0], x);
}

static void solve_by_panels(const Job *job, Sheet a, const int32_t *pivots) {
    Lines x = job->spaces[2];
    Sheet solution = job->results[0];
    for (int64_t first = 0; first < solution.columns; first += PANEL) {
        int64_t end = min_int(first + PANEL, solution.columns);
        x.length = end - first;
        if (job->operands[1].rows)
            load_rows(x, columns_between(job->operands[1], first, end));
        else
            for (int64_t i = 0; i < x.count; i++)
                set_unit(line_at(x, i), x.length, i - first);
        solve_in_place(job, a, pivots, x);
        store_rows(columns_between(solution, first, end), x);
    }
}

static int first_zero_on_diagonal(Sheet a) {
    for (int64_t k = 0; k < a.rows; k++)
        if (element_at_place(a, k, k) == 0)
            return (int)k + 1;
    return 0;
}

static int solve_one_system(const Job *job) {
    Sheet a = job->operands[0];
    Lines copy = job->spaces[0];
    int32_t *pivots = pivots_of(job);
    int info = load_pivots(pivots, job->operands[2], a.rows);
    if (info || !a.rows)
        return info;
    bool has_vector = job->operands[1].columns == 1;
    if (job->settings[SYSTEM_FORM] == GENERAL) {
        info = load_and_eliminate(copy, a, pivots);
        store_rows(job->results[1], copy);
        a = sheet_of_rows(copy);
    } else if (!has_vector) {
        bool lies_by_columns = a.row_stride == 1;
        load_rows(copy, lies_by_columns ? transposed(a) : a);
        a = lies_by_columns ? transposed(sheet_of_rows(copy)) : sheet_of_rows(copy);
    }
    if (job->settings[SYSTEM_FORM] != GENERAL && job->settings[SETTING_FAILURE] == SINGULAR)
        info = first_zero_on_diagonal(a);
    if (has_vector)
        solve_for_vector(job, a, pivots);
    else
        solve_by_panels(job, a, pivots);
    return info;
}

DEFINE_METHOD(SYSTEM_METHOD, solve_one_system);

static void run_system(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    int64_t n = batch.rows;
    int64_t sides = columns_of_operand(call, 1, n);
    add_matrices(&batch, 0, n, sides, (MatrixOrder)call->settings[SYSTEM_ORDER]);
    if (call->settings[SYSTEM_GIVES_FACTORS]) {
        add_matrices(&batch, 1, n, n, BY_COLUMNS);
        add_vectors(&batch, 2, TENON_INT32, n);
    }
    if (call->settings[SYSTEM_GIVES_INFO])
        batch.info = add_numbers(&batch, 3, TENON_INT32);
    batch.spaces[0] = space(n, n);
    batch.spaces[1] = space(1, n);
    batch.spaces[2] = space(n, min_int(sides, PANEL));
    run_batch(&batch, SYSTEM_METHOD);
}

Solution solve_system(Builder *b, System system) {
    Builtin solve = {run_system,
                     .settings = {system.failure, system.form, system.transposes, system.order,
                                  system.gives_info, system.gives_factors},
                     .result_count = 4};
    Solution found;
    call_on_batch(b, solve, (Tensor *[]){system.a, system.sides, system.pivots},
                  (Tensor * *[]){&found.x, &found.lu.factors, &found.lu.pivots, &found.lu.info});
    return found;
}
