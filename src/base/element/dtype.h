// Element types, and one element of any of them.
#pragma once

#include "tenon.h"

typedef tenon_dtype DType;

enum { DTYPE_LIMIT = TENON_BFLOAT16 + 1 };

// An element as it lies in memory, in the low bytes. The other bytes are zero.
typedef union Scalar {
    uint64_t bits;
    int64_t i64;
    double f64;
    float f32;
    bool truth;
} Scalar;

// Whether all of a tensor's integers fit in four bits, so that two could share a byte.
typedef enum Nibbles { NIBBLES_NONE, NIBBLES_SIGNED, NIBBLES_UNSIGNED } Nibbles;

static inline Nibbles nibbles_for(double least, double greatest) {
    if (least >= -8 && greatest <= 7)
        return NIBBLES_SIGNED;
    return least >= 0 && greatest <= 15 ? NIBBLES_UNSIGNED : NIBBLES_NONE;
}

static inline int nibbles_lowest(Nibbles nibbles) {
    return nibbles == NIBBLES_SIGNED ? -8 : 0;
}

// Some quantisers keep weights within this magnitude, which they call a *reduced* range. The sum of
// two products of such weights with any bytes then fits in 16 bits.
enum { LARGEST_REDUCED = 64 };

bool dtype_exists(int64_t number);
int dtype_size(DType dtype);
// "float32"
const char *dtype_name(DType dtype);
// "Float", as Graph text and PyTorch's messages spell it.
const char *dtype_torch_name(DType dtype);
bool dtype_is_float(DType dtype);
// float16 or bfloat16: these are loaded, stored and converted, but never computed on.
bool dtype_is_narrow_float(DType dtype);
// Primitives, kernels and Scalars never have such a dtype: see value/complex.h.
static inline bool dtype_is_complex(DType dtype) {
    return dtype == TENON_COMPLEX64 || dtype == TENON_COMPLEX128;
}
// The dtype of a complex number's parts. Any other dtype is its own.
DType dtype_part(DType dtype);
// complex128 for float64, and complex64 for any other.
DType dtype_with_parts(DType part);
// Not bool.
bool dtype_is_integer(DType dtype);
// int8 or uint8.
bool dtype_is_byte(DType dtype);
// Rises from bool, through the integers and the floats, to complex numbers.
int dtype_category(DType dtype);
// Eager's common dtype. Bool changes no other, and the two 16-bit floats give float32.
DType promote_types(DType a, DType b);
// The finite extremes.
double dtype_lowest(DType dtype);
double dtype_highest(DType dtype);

// Converts as PyTorch does on x86-64. Integers wrap. A float that does not fit in int64 (for int64
// and uint8) or in int32 (for the other integers) becomes that type's lowest value, then wraps.
// 16-bit floats are reached through float32.
Scalar scalar_from_double(DType dtype, double number);
Scalar scalar_from_int(DType dtype, int64_t number);
Scalar scalar_cast(DType to, DType from, Scalar scalar);
double scalar_to_double(DType dtype, Scalar scalar);
int64_t scalar_to_int(DType dtype, Scalar scalar);

Scalar scalar_load(DType dtype, const void *array, int64_t index);
void scalar_store(DType dtype, void *array, int64_t index, Scalar scalar);
// Copies an element of any dtype. A real number has an imaginary part of zero, and that of a
// complex one is lost, except to a bool.
void element_convert(DType to, void *target, DType from, const void *source);
