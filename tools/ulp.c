// The worst error of each inlined float32 function, as generated code, against the C library's
// double. Functions of one operand get all 2^32 inputs, and pow a sample. `make ulp` runs it.
//
//     ulp [NAME...]
#include <tenon.h>

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 1 << 16, POW_BATCHES = 1 << 13, MOST_ULP = 4 };

typedef struct Function {
    const char *name;
    double (*exact)(double); // NULL for pow
} Function;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// Newton's method, from a guess that is within 10%. Near 1 erf is too flat, so it takes log(erfc).
static double erfinv(double y) {
    double size = fabs(y);
    if (!(size < 1))
        return size == 1 ? y * INFINITY : NAN;
    double x = size < 0x1p-8 ? size / M_2_SQRTPI : sqrt(-M_PI_4 * log1p(-size * size));
    for (double step = x; fabs(step) > 0x1p-22 * x; x += step) {
        double slope = M_2_SQRTPI * exp(-x * x);
        step = (size < 0.5 ? size - erf(x) : log(erfc(x) / (1 - size)) * erfc(x)) / slope;
    }
    return copysign(x, y);
}

static const Function FUNCTIONS[] = {
    {"exp", exp},       {"exp2", exp2}, {"expm1", expm1}, {"sigmoid", sigmoid}, {"tanh", tanh},
    {"erf", erf},       {"log", log},   {"log1p", log1p}, {"atanh", atanh},     {"erfinv", erfinv},
    {"lgamma", lgamma}, {"sin", sin},   {"cos", cos},     {"pow", NULL}};

static float operands[2][BATCH];

static void check(tenon_status status) {
    if (status == TENON_OK)
        return;
    fprintf(stderr, "ulp: %s\n", tenon_last_error());
    exit(2);
}

// An infinity counts as the power of two after the largest float. A wrong NaN, or a zero of the
// wrong sign, is infinitely wrong. An ULP is that of a result of at least `least`.
static double error_of(float actual, double exact, double least) {
    if (actual == (float)exact && actual != 0 && !isfinite(actual))
        return 0;
    if (isnan(actual) || isnan(exact))
        return isnan(actual) && isnan(exact) ? 0 : INFINITY;
    if (exact == 0 && actual == 0)
        return !signbit(actual) == !signbit(exact) ? 0 : INFINITY;
    int exponent = 0;
    frexp(fmax(fabs(exact), least), &exponent);
    double finite = isinf(actual) ? copysign(0x1p128, actual) : actual;
    return ldexp(fabs(finite - exact), FLT_MANT_DIG - exponent);
}

// For pow, half the batches have any bits, and half an exponent that keeps the result in range.
static void fill_operands(const Function *f, uint32_t batch) {
    static uint64_t state;
    for (uint32_t i = 0; i < BATCH; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint32_t bits[] = {f->exact ? batch * BATCH + i : (uint32_t)(state >> 32),
                           (uint32_t)(state >> 8)};
        memcpy(&operands[0][i], &bits[0], sizeof(float));
        memcpy(&operands[1][i], &bits[1], sizeof(float));
        if (f->exact || batch % 2)
            continue;
        operands[0][i] = fabsf(operands[0][i]);
        operands[1][i] = (float)((bits[1] * 0x1p-32 * 280 - 150) / log2((double)operands[0][i]));
    }
}

static bool measure(const Function *f, const tenon_options *options) {
    char text[200];
    snprintf(text, sizeof text, "graph(%%x, %%y):\n  %%z = aten::%s(%%x%s)\n  return (%%z)\n",
             f->name, f->exact ? "" : ", %y");
    tenon_model *model = NULL;
    tenon_instance *instance = NULL;
    check(tenon_model_parse(text, strlen(text), f->name, options, &model));
    check(tenon_instance_create(model, &instance));
    for (size_t i = 0; i < 2; i++)
        check(tenon_value_set_tensor(tenon_instance_argument(instance, i), TENON_FLOAT32, 1,
                                     (int64_t[]){BATCH}, NULL, operands[i], NULL, NULL));
    double worst = 0;
    float where = 0;
    uint32_t batches = f->exact ? UINT32_MAX / BATCH + 1 : POW_BATCHES;
    for (uint32_t batch = 0; batch < batches; batch++) {
        fill_operands(f, batch);
        check(tenon_instance_run(instance));
        const float *results = tenon_value_data(tenon_instance_result(instance, 0));
        for (int i = 0; i < BATCH; i++) {
            double x = operands[0][i];
            // Around the negative zeros of lgamma, only its absolute error is bounded.
            double least = f->exact == lgamma && x < 0 ? 0x1p-6 : FLT_MIN;
            double exact = f->exact ? f->exact(x) : pow(x, operands[1][i]);
            double error = error_of(results[i], exact, least);
            where = error > worst ? operands[0][i] : where;
            worst = error > worst ? error : worst;
        }
    }
    printf("%-8s %.2f ULP, at %a\n", f->name, worst, where);
    fflush(stdout);
    tenon_instance_destroy(instance);
    tenon_model_destroy(model);
    return worst <= MOST_ULP;
}

int main(int count, char **names) {
    tenon_options *options = NULL;
    check(tenon_options_create(&options));
    check(tenon_options_set(options, TENON_OPTION_STRICT, 1));
    tenon_set_thread_count(1);
    int measured = 0;
    bool is_within = true;
    for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++) {
        bool is_wanted = count == 1;
        for (int name = 1; name < count; name++)
            is_wanted |= !strcmp(names[name], FUNCTIONS[i].name);
        measured += is_wanted;
        is_within &= !is_wanted || measure(&FUNCTIONS[i], options);
    }
    tenon_options_destroy(options);
    if (measured < count - 1)
        fprintf(stderr, "ulp: a name is not that of an inlined function\n");
    return is_within && measured >= count - 1 ? 0 : 1;
}
