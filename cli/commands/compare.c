// Compares values. Kinds, dtypes, sizes, integers, NaNs and infinities must be the same; finite
// floats must be close.
#include "commands/compare.h"

#include "values.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// The difference allowed, as a fraction of 1 + |expected|. Fusing changes only the order of sums.
// For float32 and float64 this leaves room for long sums that cancel; for the 16-bit types it is
// two units in the last place.
static double tolerance(tenon_dtype dtype) {
    switch (dtype) {
    case TENON_BFLOAT16: return 1.6e-2;
    case TENON_FLOAT16: return 2e-3;
    case TENON_FLOAT32: return 1e-4;
    default: return 1e-7;
    }
}

static bool differ_in(Comparison *comparison, const char *what) {
    snprintf(comparison->mismatch, sizeof comparison->mismatch, "the %s differ", what);
    return false;
}

static double finite_size(double number) {
    return isfinite(number) ? fabs(number) : 0;
}

static bool is_close(Comparison *comparison, double actual, double expected, double size,
                     tenon_dtype dtype) {
    if (actual == expected || (isnan(actual) && isnan(expected)))
        return true;
    double difference = fabs(actual - expected);
    comparison->largest_difference = fmax(comparison->largest_difference, difference);
    return difference <= tolerance(dtype) * (1 + size);
}

static bool compare_floats(Comparison *comparison, size_t position, double actual, double expected,
                           tenon_dtype dtype) {
    comparison->elements++;
    if (is_close(comparison, actual, expected, finite_size(expected), dtype))
        return true;
    snprintf(comparison->mismatch, sizeof comparison->mismatch, "element %zu is %.9g, not %.9g",
             position, actual, expected);
    return false;
}

typedef struct Complex {
    double real;
    double imaginary;
} Complex;

static Complex complex_at(const tenon_value *tensor, size_t position) {
    return (Complex){tensor_number(tensor, 2 * position), tensor_number(tensor, 2 * position + 1)};
}

// The error of either part grows with the size of the whole number.
static bool compare_complex(Comparison *comparison, size_t position, Complex actual,
                            Complex expected, tenon_dtype dtype) {
    comparison->elements++;
    double size = fmax(finite_size(expected.real), finite_size(expected.imaginary));
    if (is_close(comparison, actual.real, expected.real, size, dtype) &&
        is_close(comparison, actual.imaginary, expected.imaginary, size, dtype))
        return true;
    snprintf(comparison->mismatch, sizeof comparison->mismatch,
             "element %zu is %.9g%+.9gj, not %.9g%+.9gj", position, actual.real, actual.imaginary,
             expected.real, expected.imaginary);
    return false;
}

static bool compare_integers(Comparison *comparison, size_t position, int64_t actual,
                             int64_t expected) {
    comparison->elements++;
    if (actual == expected)
        return true;
    snprintf(comparison->mismatch, sizeof comparison->mismatch,
             "element %zu is %" PRId64 ", not %" PRId64, position, actual, expected);
    return false;
}

static bool same_sizes(const tenon_value *a, const tenon_value *b) {
    size_t bytes = (size_t)tenon_value_rank(a) * sizeof(int64_t);
    return tenon_value_rank(a) == tenon_value_rank(b) &&
           memcmp(tenon_value_sizes(a), tenon_value_sizes(b), bytes) == 0;
}

static bool compare_elements(Comparison *comparison, const tenon_value *actual,
                             const tenon_value *expected) {
    tenon_dtype dtype = tenon_value_dtype(expected);
    size_t count = tenon_value_count(expected);
    for (size_t i = 0; i < count; i++) {
        bool same;
        if (tensor_is_complex(expected))
            same = compare_complex(comparison, i, complex_at(actual, i), complex_at(expected, i),
                                   real_dtype(dtype));
        else if (tensor_is_floating(expected))
            same = compare_floats(comparison, i, tensor_number(actual, i),
                                  tensor_number(expected, i), dtype);
        else
            same = compare_integers(comparison, i, tensor_integer(actual, i),
                                    tensor_integer(expected, i));
        if (!same)
            return false;
    }
    return true;
}

static bool compare_tensors(Comparison *comparison, const tenon_value *actual,
                            const tenon_value *expected) {
    if (tenon_value_dtype(actual) != tenon_value_dtype(expected))
        return differ_in(comparison, "dtypes");
    if (!same_sizes(actual, expected))
        return differ_in(comparison, "sizes");
    tenon_value *readable[] = {tensor_on_cpu(actual), tensor_on_cpu(expected)};
    bool same = compare_elements(comparison, readable[0], readable[1]);
    tenon_value_destroy(readable[0]);
    tenon_value_destroy(readable[1]);
    return same;
}

static bool compare_items(Comparison *comparison, const tenon_value *actual,
                          const tenon_value *expected) {
    if (tenon_value_count(actual) != tenon_value_count(expected))
        return differ_in(comparison, "lengths");
    for (size_t i = 0; i < tenon_value_count(expected); i++) {
        const tenon_value *key = tenon_value_key(expected, i);
        if (key && !compare_values(&(Comparison){0}, tenon_value_key(actual, i), key))
            return differ_in(comparison, "keys");
        if (!compare_values(comparison, tenon_value_item(actual, i), tenon_value_item(expected, i)))
            return false;
    }
    return true;
}

bool compare_values(Comparison *comparison, const tenon_value *actual,
                    const tenon_value *expected) {
    if (tenon_value_kind(actual) != tenon_value_kind(expected))
        return differ_in(comparison, "kinds");
    switch (tenon_value_kind(expected)) {
    case TENON_KIND_BOOL:
        return compare_integers(comparison, 0, tenon_value_bool(actual),
                                tenon_value_bool(expected));
    case TENON_KIND_INT:
        return compare_integers(comparison, 0, tenon_value_int(actual), tenon_value_int(expected));
    case TENON_KIND_FLOAT:
        // It may be the `item` of a float32 sum.
        return compare_floats(comparison, 0, tenon_value_float(actual), tenon_value_float(expected),
                              TENON_FLOAT32);
    case TENON_KIND_STRING:
        return strcmp(tenon_value_string(actual), tenon_value_string(expected)) == 0 ||
               differ_in(comparison, "strings");
    case TENON_KIND_TENSOR: return compare_tensors(comparison, actual, expected);
    case TENON_KIND_COMPLEX:
    case TENON_KIND_DICT:
    case TENON_KIND_LIST:
    case TENON_KIND_TUPLE: return compare_items(comparison, actual, expected);
    default: return true;
    }
}
