// Gaussian elimination: the LU and Cholesky factorisations, and the solution of systems.
#include "ops/linalg/dense/batches.h"
#include "ops/linalg/dense/triangles.h"

// ---- LU ----

// The lines are rows. Each step takes the greatest of a column as its pivot, and so keeps the
// factors of L within 1. A column of zeros needs no elimination; `info` is the first of those.
static int eliminate(Lines a, int32_t *pivots) {
    int info = 0;
    for (int64_t k = 0; k < min_int(a.count, a.length); k++) {
        int64_t best = k;
        double greatest = fabs(line_at(a, k)[k]);
        for (int64_t i = k + 1; i < a.count; i++) {
            double size = fabs(line_at(a, i)[k]);
            best = size > greatest ? i : best;
            greatest = size > greatest ? size : greatest;
        }
        pivots[k] = (int32_t)best + 1;
        swap_lines(a, k, best);
        if (greatest == 0) {
            info = info ? info : (int)k + 1;
            continue;
        }
        double pivot = line_at(a, k)[k];
        Lines below = lines_from(a, k + 1);
        for (int64_t i = 0; i < below.count; i++)
            line_at(below, i)[k] /= pivot;
        subtract_outer(below, across(below, k), line_at(a, k), k + 1);
    }
    return info;
}

static int factor_one_lu(const Job *job) {
    load_rows(job->spaces[0], job->operands[0]);
    int info = eliminate(job->spaces[0], (int32_t *)job->results[1].data);
    store_rows(job->results[0], job->spaces[0]);
    return info;
}

DEFINE_METHOD(LU_METHOD, factor_one_lu);

static void run_lu(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    add_matrices(&batch, 0, batch.rows, batch.columns, BY_COLUMNS);
    add_vectors(&batch, 1, TENON_INT32, min_int(batch.rows, batch.columns));
    batch.info = add_numbers(&batch, 2, TENON_INT32);
    batch.spaces[0] = space(batch.rows, batch.columns);
    run_batch(&batch, LU_METHOD);
}

Lu factor_lu(Builder *b, Tensor *a, Failure failure) {
    Lu lu;
    call_on_batch(b, (Builtin){run_lu, .settings = {failure}, .result_count = 3},
                  (Tensor *[JOB_OPERANDS]){a}, (Tensor * *[]){&lu.factors, &lu.pivots, &lu.info});
    return lu;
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

static void swap_by_pivots(Lines x, const int32_t *pivots, int64_t count, bool undoes) {
    for (int64_t done = 0; done < count; done++) {
        int64_t k = undoes ? count - 1 - done : done;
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
// then on the diagonal. If that is not positive, the later columns stay as they were, as in LAPACK.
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
static void solve_panel(Form form, bool transposes, Square a, const int32_t *pivots, Lines x) {
    bool is_lu = form == GENERAL || form == LU_FACTORS;
    bool has[] = {form != UPPER && form != UNIT_UPPER, form != LOWER && form != UNIT_LOWER};
    bool is_unit[] = {is_lu || form == UNIT_LOWER, form == UNIT_UPPER};
    if (is_lu && !transposes)
        swap_by_pivots(x, pivots, x.count, false);
    if (transposes)
        a = flipped(a);
    if (has[transposes])
        substitute(a, x, false, is_unit[transposes]);
    if (has[!transposes])
        substitute(form == CHOLESKY_FACTOR ? flipped(a) : a, x, true, is_unit[!transposes]);
    if (is_lu && transposes)
        swap_by_pivots(x, pivots, x.count, true);
}

static int first_zero_on_diagonal(Lines a) {
    for (int64_t k = 0; k < a.count; k++)
        if (line_at(a, k)[k] == 0)
            return (int)k + 1;
    return 0;
}

static int solve_one_system(const Job *job) {
    Form form = (Form)job->settings[SYSTEM_FORM];
    Lines a = job->spaces[0];
    Lines x = job->spaces[1];
    int32_t *pivots =
        (int32_t *)(job->results[2].rows ? job->results[2].data : (char *)job->spaces[2].data);
    int info = load_pivots(pivots, job->operands[2], a.count);
    if (info || !a.count)
        return info;
    // Elimination needs rows. Substitution takes whichever are quicker to read.
    Sheet given = job->operands[0];
    bool has_columns = form != GENERAL && given.row_stride == 1;
    load_rows(a, has_columns ? transposed(given) : given);
    if (form == GENERAL) {
        info = eliminate(a, pivots);
        store_rows(job->results[1], a);
    } else if (job->settings[SETTING_FAILURE] == SINGULAR) {
        info = first_zero_on_diagonal(a);
    }
    Sheet solution = job->results[0];
    for (int64_t first = 0; first < solution.columns; first += PANEL) {
        int64_t end = min_int(first + PANEL, solution.columns);
        x.length = end - first;
        if (job->operands[1].rows)
            load_rows(x, columns_between(job->operands[1], first, end));
        else
            for (int64_t i = 0; i < x.count; i++)
                set_unit(line_at(x, i), x.length, i - first);
        solve_panel(form, job->settings[SYSTEM_TRANSPOSES],
                    has_columns ? flipped(with_rows(a)) : with_rows(a), pivots, x);
        store_rows(columns_between(solution, first, end), x);
    }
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
    batch.spaces[1] = space(n, min_int(sides, PANEL));
    batch.spaces[2] = space(1, n);
    run_batch(&batch, SYSTEM_METHOD);
}

Solution solve_system(Builder *b, System system) {
    Builtin solve = {run_system,
                     .settings = {system.pivots ? BAD_PIVOT : system.failure, system.form,
                                  system.transposes, system.order, system.gives_info,
                                  system.gives_factors},
                     .result_count = 4};
    Solution found;
    call_on_batch(b, solve, (Tensor *[]){system.a, system.sides, system.pivots},
                  (Tensor * *[]){&found.x, &found.lu.factors, &found.lu.pivots, &found.lu.info});
    return found;
}
