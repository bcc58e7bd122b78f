// The exponential of a matrix. A is halved until a short Taylor series serves, and the sum is then
// squared as often.
#include "ops/linalg/dense/batches.h"

// The series is a polynomial in A^4, whose coefficients are cubics in A. So a degree of 4 n takes
// n + 2 products.
enum { POWERS = 4, SUM = POWERS, NEXT_SUM };

// For a norm of at most 1, the first term that is left out is 1 / 13!, or 2e-10, and 1 / 21!.
enum { FLOAT32_DEGREE = 12, FLOAT64_DEGREE = 20 };

static const double INVERSE_FACTORIALS[FLOAT64_DEGREE + 1] = {1,
                                                              1,
                                                              1 / 2.0,
                                                              1 / 6.0,
                                                              1 / 24.0,
                                                              1 / 120.0,
                                                              1 / 720.0,
                                                              1 / 5040.0,
                                                              1 / 40320.0,
                                                              1 / 362880.0,
                                                              1 / 3628800.0,
                                                              1 / 39916800.0,
                                                              1 / 479001600.0,
                                                              1 / 6227020800.0,
                                                              1 / 87178291200.0,
                                                              1 / 1307674368000.0,
                                                              1 / 20922789888000.0,
                                                              1 / 355687428096000.0,
                                                              1 / 6402373705728000.0,
                                                              1 / 121645100408832000.0,
                                                              1 / 2432902008176640000.0};

static void exchange(Lines *x, Lines *y) {
    Lines first = *x;
    *x = *y;
    *y = first;
}

// The lines are rows. Subtracts x y from the result.
static void subtract_product(Lines result, Lines x, Lines y) {
    for (int64_t i = 0; i < x.count; i++)
        subtract_combination(line_at(result, i), y, (Factors){line_at(x, i), 1}, 0);
}

static void multiply(Lines result, Lines x, Lines y) {
    for (int64_t i = 0; i < x.count; i++)
        clear(line_at(result, i), result.length);
    subtract_product(result, x, y);
    multiply_lines(result, -1);
}

// The greatest sum of magnitudes along a row, over the number of columns so that it cannot
// overflow.
static double mean_norm(Lines a) {
    double greatest = 0;
    for (int64_t i = 0; i < a.count; i++) {
        Vector sum = {0};
        for (int64_t at = 0; at < a.length; at += LANES)
            sum += MASKED(VECTOR_AT(line_at(a, i), at), INT64_MAX) * (1 / (double)a.length);
        greatest = SUM_OF_LANES(sum) > greatest ? SUM_OF_LANES(sum) : greatest;
    }
    return greatest;
}

// The sum of coefficient k times A^k, for k from 0 to `degree`.
static void set_polynomial(Lines result, const Lines *powers, const double *coefficients,
                           int degree) {
    for (int64_t i = 0; i < result.count; i++) {
        double *row = line_at(result, i);
        set_unit(row, result.length, i);
        for (int64_t at = 0; at < result.length; at += LANES) {
            Vector sum = coefficients[0] * VECTOR_AT(row, at);
            for (int k = 1; k <= degree; k++)
                sum += coefficients[k] * VECTOR_AT(line_at(powers[k - 1], i), at);
            VECTOR_AT(row, at) = sum;
        }
    }
}

static int exponentiate_one(const Job *job) {
    const Lines *powers = job->spaces;
    load_rows(powers[0], job->operands[0]);
    if (!isfinite(greatest_magnitude(powers[0]))) {
        spoil_results(job);
        return 0;
    }
    int halvings = 0;
    double scale = 1;
    for (double norm = mean_norm(powers[0]); norm * scale * (double)powers[0].length > 1;
         halvings++)
        scale /= 2;
    multiply_lines(powers[0], scale);
    for (int k = 1; k < POWERS; k++)
        multiply(powers[k], powers[k - 1], powers[0]);

    int degree = job->operands[0].dtype == TENON_FLOAT32 ? FLOAT32_DEGREE : FLOAT64_DEGREE;
    Lines sum = job->spaces[SUM];
    Lines next = job->spaces[NEXT_SUM];
    set_polynomial(sum, powers, &INVERSE_FACTORIALS[degree - POWERS], POWERS);
    multiply_lines(powers[POWERS - 1], -1);
    for (int k = degree - 2 * POWERS; k >= 0; k -= POWERS) {
        set_polynomial(next, powers, &INVERSE_FACTORIALS[k], POWERS - 1);
        subtract_product(next, sum, powers[POWERS - 1]);
        exchange(&sum, &next);
    }
    for (int i = 0; i < halvings; i++) {
        multiply(next, sum, sum);
        exchange(&sum, &next);
    }
    store_rows(job->results[0], sum);
    return 0;
}

DEFINE_METHOD(EXPONENTIAL_METHOD, exponentiate_one);

static void run_exponential(const BuiltinCall *call) {
    Batch batch = batch_of(call);
    add_matrices(&batch, 0, batch.rows, batch.rows, BY_ROWS);
    for (int i = 0; i <= NEXT_SUM; i++)
        batch.spaces[i] = space(batch.rows, batch.rows);
    run_batch(&batch, EXPONENTIAL_METHOD);
}

Tensor *matrix_exponential(Builder *b, Tensor *a) {
    Tensor *result;
    call_on_batch(b, (Builtin){run_exponential, .result_count = 1}, (Tensor *[JOB_OPERANDS]){a},
                  (Tensor * *[]){&result});
    return result;
}
