// A table of the dtypes, and conversions of one element. C11 has no 16-bit floats, so those are
// converted by hand.
#include "base/element/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    const char *torch_name;
    int size;
    bool is_float;
    double lowest;
    double highest;
} DTYPES[DTYPE_LIMIT] = {
    [TENON_BOOL] = {"bool", "Bool", 1, false, 0, 1},
    [TENON_UINT8] = {"uint8", "Byte", 1, false, 0, UINT8_MAX},
    [TENON_INT8] = {"int8", "Char", 1, false, INT8_MIN, INT8_MAX},
    [TENON_INT16] = {"int16", "Short", 2, false, INT16_MIN, INT16_MAX},
    [TENON_INT32] = {"int32", "Int", 4, false, INT32_MIN, INT32_MAX},
    [TENON_INT64] = {"int64", "Long", 8, false, -0x1p63, 0x1p63},
    [TENON_FLOAT16] = {"float16", "Half", 2, true, -65504, 65504},
    [TENON_BFLOAT16] = {"bfloat16", "BFloat16", 2, true, -0x1.fep127, 0x1.fep127},
    [TENON_FLOAT32] = {"float32", "Float", 4, true, -FLT_MAX, FLT_MAX},
    [TENON_FLOAT64] = {"float64", "Double", 8, true, -DBL_MAX, DBL_MAX},
    [TENON_COMPLEX64] = {"complex64", "ComplexFloat", 8, false, -FLT_MAX, FLT_MAX},
    [TENON_COMPLEX128] = {"complex128", "ComplexDouble", 16, false, -DBL_MAX, DBL_MAX},
};

bool dtype_exists(int64_t number) {
    return number >= 0 && number < DTYPE_LIMIT && DTYPES[number].name;
}

int dtype_size(DType dtype) {
    return DTYPES[dtype].size;
}

const char *dtype_name(DType dtype) {
    return DTYPES[dtype].name;
}

const char *dtype_torch_name(DType dtype) {
    return DTYPES[dtype].torch_name;
}

bool dtype_is_float(DType dtype) {
    return DTYPES[dtype].is_float;
}

bool dtype_is_narrow_float(DType dtype) {
    return dtype == TENON_FLOAT16 || dtype == TENON_BFLOAT16;
}

bool dtype_is_integer(DType dtype) {
    return dtype != TENON_BOOL && !dtype_is_float(dtype) && !dtype_is_complex(dtype);
}

bool dtype_is_byte(DType dtype) {
    return dtype == TENON_INT8 || dtype == TENON_UINT8;
}

DType dtype_part(DType dtype) {
    if (!dtype_is_complex(dtype))
        return dtype;
    return dtype == TENON_COMPLEX64 ? TENON_FLOAT32 : TENON_FLOAT64;
}

DType dtype_with_parts(DType part) {
    return part == TENON_FLOAT64 ? TENON_COMPLEX128 : TENON_COMPLEX64;
}

int dtype_category(DType dtype) {
    if (dtype_is_complex(dtype))
        return 3;
    return dtype_is_float(dtype) ? 2 : dtype != TENON_BOOL;
}

DType promote_types(DType a, DType b) {
    if (dtype_is_complex(a) || dtype_is_complex(b))
        return dtype_with_parts(promote_types(dtype_part(a), dtype_part(b)));
    if (dtype_category(a) != dtype_category(b))
        return dtype_category(a) > dtype_category(b) ? a : b;
    if (a != b && dtype_size(a) == dtype_size(b))
        return dtype_is_float(a) ? TENON_FLOAT32 : TENON_INT16;
    return dtype_size(a) >= dtype_size(b) ? a : b;
}

double dtype_lowest(DType dtype) {
    return DTYPES[dtype].lowest;
}

double dtype_highest(DType dtype) {
    return DTYPES[dtype].highest;
}

const char *tenon_dtype_name(tenon_dtype dtype) {
    return dtype_exists(dtype) ? dtype_name(dtype) : NULL;
}

size_t tenon_dtype_size(tenon_dtype dtype) {
    return dtype_exists(dtype) ? (size_t)dtype_size(dtype) : 0;
}

static double float16_to_double(uint64_t bits) {
    int exponent = (int)(bits >> 10) & 31;
    double fraction = (double)(bits & 1023);
    double magnitude = exponent ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        magnitude = fraction == 0 ? INFINITY : NAN;
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint64_t float16_from_float(float number) {
    uint64_t sign = signbit(number) ? 0x8000 : 0;
    double magnitude = fabsf(number);
    if (isnan(number))
        return sign | 0x7e00;
    if (magnitude >= 65520)
        return sign | 0x7c00;
    // A fraction that rounds up to 2048 carries into the exponent, which is the right answer.
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    uint64_t fraction = (uint64_t)nearbyint(ldexp(magnitude, 10 - exponent));
    return sign | (((uint64_t)(exponent + 14) << 10) + fraction);
}

static Scalar scalar_from_float(DType dtype, float number) {
    Scalar single = {0};
    single.f32 = number;
    if (dtype == TENON_FLOAT16)
        return (Scalar){.bits = float16_from_float(number)};
    if (dtype == TENON_BFLOAT16) {
        uint64_t to_even = 0x7fff + ((single.bits >> 16) & 1);
        return (Scalar){.bits = isnan(number) ? 0x7fc0 : (single.bits + to_even) >> 16};
    }
    return single;
}

Scalar scalar_from_int(DType dtype, int64_t number) {
    if (dtype == TENON_BOOL)
        return (Scalar){.bits = number != 0};
    if (dtype == TENON_FLOAT64)
        return (Scalar){.f64 = (double)number};
    if (dtype_is_float(dtype))
        return scalar_from_float(dtype, (float)number);
    return (Scalar){.bits = (uint64_t)number & (UINT64_MAX >> (64 - 8 * dtype_size(dtype)))};
}

Scalar scalar_from_double(DType dtype, double number) {
    if (dtype == TENON_BOOL)
        return (Scalar){.bits = number != 0};
    if (dtype == TENON_FLOAT64)
        return (Scalar){.f64 = number};
    if (dtype_is_float(dtype))
        return scalar_from_float(dtype, (float)number);
    double limit = dtype == TENON_INT64 || dtype == TENON_UINT8 ? 0x1p63 : 0x1p31;
    return scalar_from_int(dtype, (int64_t)(fabs(number) < limit ? number : -limit));
}

double scalar_to_double(DType dtype, Scalar scalar) {
    switch (dtype) {
    case TENON_FLOAT64: return scalar.f64;
    case TENON_FLOAT32: return scalar.f32;
    case TENON_FLOAT16: return float16_to_double(scalar.bits);
    case TENON_BFLOAT16: return (Scalar){.bits = scalar.bits << 16}.f32;
    default: return (double)scalar_to_int(dtype, scalar);
    }
}

int64_t scalar_to_int(DType dtype, Scalar scalar) {
    if (dtype_is_float(dtype))
        return scalar_from_double(TENON_INT64, scalar_to_double(dtype, scalar)).i64;
    if (dtype == TENON_BOOL || dtype == TENON_UINT8)
        return scalar.i64;
    int unused_bits = 64 - 8 * dtype_size(dtype);
    return (int64_t)(scalar.bits << unused_bits) >> unused_bits;
}

Scalar scalar_cast(DType to, DType from, Scalar scalar) {
    if (dtype_is_float(from))
        return scalar_from_double(to, scalar_to_double(from, scalar));
    return scalar_from_int(to, scalar_to_int(from, scalar));
}

// A constant size makes each of these one move, not a call.
static void copy_element(void *to, const void *from, DType dtype) {
    switch (dtype_size(dtype)) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8); break;
    }
}

Scalar scalar_load(DType dtype, const void *array, int64_t index) {
    Scalar scalar = {0};
    copy_element(&scalar, (const char *)array + index * dtype_size(dtype), dtype);
    return dtype == TENON_BOOL ? (Scalar){.bits = scalar.bits != 0} : scalar;
}

void scalar_store(DType dtype, void *array, int64_t index, Scalar scalar) {
    copy_element((char *)array + index * dtype_size(dtype), &scalar, dtype);
}

void element_convert(DType to, void *target, DType from, const void *source) {
    if (to == from) {
        memcpy(target, source, (size_t)dtype_size(to));
        return;
    }
    Scalar parts[2] = {0};
    for (int i = 0; i <= dtype_is_complex(from); i++)
        parts[i] =
            scalar_cast(dtype_part(to), dtype_part(from), scalar_load(dtype_part(from), source, i));
    parts[0].bits |= to == TENON_BOOL ? parts[1].bits : 0;
    for (int i = 0; i <= dtype_is_complex(to); i++)
        scalar_store(dtype_part(to), target, i, parts[i]);
}
