// Elements of tensors of any dtype and strides; copying and printing values.
#include "values.h"

#include "errors.h"
#include "text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// C11 has no 16-bit floats. A bfloat16 is the upper half of a float32; a float16 is laid out so:
enum { HALF_SIGN = 0x8000, HALF_FRACTION_BITS = 10, HALF_SPECIAL_EXPONENT = 31, HALF_BIAS = 15 };
enum { BFLOAT_FRACTION_BITS = 7, BFLOAT_BIAS = 127 };

typedef union FloatBits {
    float number;
    uint32_t bits;
} FloatBits;

static double from_float16(uint16_t bits) {
    int exponent = (bits & ~HALF_SIGN) >> HALF_FRACTION_BITS;
    double fraction = ldexp(bits & ((1 << HALF_FRACTION_BITS) - 1), -HALF_FRACTION_BITS);
    double magnitude;
    if (exponent == HALF_SPECIAL_EXPONENT)
        magnitude = fraction == 0 ? INFINITY : NAN;
    else if (exponent == 0)
        magnitude = ldexp(fraction, 1 - HALF_BIAS);
    else
        magnitude = ldexp(1 + fraction, exponent - HALF_BIAS);
    return bits & HALF_SIGN ? -magnitude : magnitude;
}

// The leading one of a normal number's significand carries into the exponent, and a subnormal has
// none, so one formula serves both. It serves both formats too, which differ only in these numbers.
static uint16_t to_16_bits(double number, int fraction_bits, int bias) {
    int infinity = (2 * bias + 1) << fraction_bits;
    int sign = signbit(number) ? HALF_SIGN : 0;
    if (isnan(number))
        return (uint16_t)(infinity | 1 << (fraction_bits - 1));
    if (fabs(number) >= ldexp(1, bias + 1))
        return (uint16_t)(sign | infinity);
    int exponent = ilogb(fmax(fabs(number), ldexp(1, 1 - bias)));
    int significand = (int)nearbyint(ldexp(fabs(number), fraction_bits - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

static size_t offset_of(const tenon_value *tensor, size_t position) {
    const int64_t *sizes = tenon_value_sizes(tensor);
    const int64_t *strides = tenon_value_strides(tensor);
    size_t offset = 0;
    for (int d = tenon_value_rank(tensor) - 1; d >= 0; d--) {
        offset += position % (size_t)sizes[d] * (size_t)strides[d];
        position /= (size_t)sizes[d];
    }
    return offset * tenon_dtype_size(tenon_value_dtype(tensor));
}

static void *element(const tenon_value *tensor, size_t position) {
    size_t parts = tensor_is_complex(tensor) ? 2 : 1;
    size_t part_bytes = tenon_dtype_size(real_dtype(tenon_value_dtype(tensor)));
    return (char *)tenon_value_data(tensor) + offset_of(tensor, position / parts) +
           position % parts * part_bytes;
}

tenon_dtype real_dtype(tenon_dtype dtype) {
    if (dtype == TENON_COMPLEX64)
        return TENON_FLOAT32;
    return dtype == TENON_COMPLEX128 ? TENON_FLOAT64 : dtype;
}

bool tensor_is_complex(const tenon_value *tensor) {
    return real_dtype(tenon_value_dtype(tensor)) != tenon_value_dtype(tensor);
}

size_t tensor_number_count(const tenon_value *tensor) {
    return tenon_value_count(tensor) * (tensor_is_complex(tensor) ? 2 : 1);
}

bool tensor_is_floating(const tenon_value *tensor) {
    tenon_dtype dtype = real_dtype(tenon_value_dtype(tensor));
    return dtype == TENON_FLOAT16 || dtype == TENON_BFLOAT16 || dtype == TENON_FLOAT32 ||
           dtype == TENON_FLOAT64;
}

int64_t tensor_integer(const tenon_value *tensor, size_t position) {
    const void *place = element(tensor, position);
    switch (tenon_value_dtype(tensor)) {
    case TENON_INT8: return *(const int8_t *)place;
    case TENON_INT16: return *(const int16_t *)place;
    case TENON_INT32: return *(const int32_t *)place;
    case TENON_INT64: return *(const int64_t *)place;
    default: return *(const uint8_t *)place;
    }
}

double tensor_number(const tenon_value *tensor, size_t position) {
    const void *place = element(tensor, position);
    switch (real_dtype(tenon_value_dtype(tensor))) {
    case TENON_FLOAT16: return from_float16(*(const uint16_t *)place);
    case TENON_BFLOAT16:
        return (FloatBits){.bits = (uint32_t)(*(const uint16_t *)place) << 16}.number;
    case TENON_FLOAT32: return *(const float *)place;
    case TENON_FLOAT64: return *(const double *)place;
    default: return (double)tensor_integer(tensor, position);
    }
}

void tensor_set_number(tenon_value *tensor, size_t position, double number) {
    void *place = element(tensor, position);
    switch (real_dtype(tenon_value_dtype(tensor))) {
    case TENON_FLOAT16:
        *(uint16_t *)place = to_16_bits(number, HALF_FRACTION_BITS, HALF_BIAS);
        break;
    case TENON_BFLOAT16:
        *(uint16_t *)place = to_16_bits(number, BFLOAT_FRACTION_BITS, BFLOAT_BIAS);
        break;
    case TENON_FLOAT32: *(float *)place = (float)number; break;
    case TENON_FLOAT64: *(double *)place = number; break;
    case TENON_INT8: *(int8_t *)place = (int8_t)number; break;
    case TENON_INT16: *(int16_t *)place = (int16_t)number; break;
    case TENON_INT32: *(int32_t *)place = (int32_t)number; break;
    case TENON_INT64: *(int64_t *)place = (int64_t)number; break;
    default: *(uint8_t *)place = (uint8_t)number; break;
    }
}

tenon_value *value_new(void) {
    tenon_value *value;
    check(tenon_value_create(&value));
    return value;
}

bool is_number(const tenon_value *value) {
    tenon_kind kind = tenon_value_kind(value);
    return kind == TENON_KIND_BOOL || kind == TENON_KIND_INT || kind == TENON_KIND_FLOAT ||
           kind == TENON_KIND_COMPLEX;
}

tenon_value *tensor_on_cpu(const tenon_value *tensor) {
    tenon_value *readable = value_new();
    if (tenon_value_device(tensor) == TENON_CPU)
        tenon_value_assign(readable, tensor);
    else
        check(tenon_value_copy(readable, tensor, TENON_CPU));
    return readable;
}

void value_copy_outside(tenon_value *copy, const tenon_value *original) {
    size_t count = tenon_value_count(original);
    switch (tenon_value_kind(original)) {
    case TENON_KIND_LIST: check(tenon_value_set_list(copy, count)); break;
    case TENON_KIND_TUPLE: check(tenon_value_set_tuple(copy, count)); break;
    case TENON_KIND_DICT: check(tenon_value_set_dict(copy, count)); break;
    case TENON_KIND_COMPLEX: check(tenon_value_set_complex(copy, 0, 0)); break;
    default: tenon_value_assign(copy, original); break;
    }
    for (size_t i = 0; tenon_value_key(original, i); i++)
        tenon_value_assign(tenon_value_key(copy, i), tenon_value_key(original, i));
}

void describe_tensor(char **text, const tenon_value *tensor) {
    text_append(text, "%s[", tenon_dtype_name(tenon_value_dtype(tensor)));
    for (int d = 0; d < tenon_value_rank(tensor); d++)
        text_append(text, "%s%" PRId64, d ? ", " : "", tenon_value_sizes(tensor)[d]);
    text_append(text, "]");
}

static void print_tensor_type(const tenon_value *tensor) {
    char *text = NULL;
    describe_tensor(&text, tensor);
    fputs(text, stdout);
    free(text);
}

static void print_items(const tenon_value *container, const char *brackets) {
    putchar(brackets[0]);
    for (size_t i = 0; i < tenon_value_count(container); i++) {
        fputs(i ? ", " : "", stdout);
        if (tenon_value_key(container, i)) {
            value_print(tenon_value_key(container, i));
            fputs(": ", stdout);
        }
        value_print(tenon_value_item(container, i));
    }
    putchar(brackets[1]);
}

// A whole float keeps its ".0", which tells it from an int.
static void print_float(double number) {
    printf(number == trunc(number) && fabs(number) < 1e15 ? "%.1f" : "%.15g", number);
}

void value_print(const tenon_value *value) {
    switch (tenon_value_kind(value)) {
    case TENON_KIND_NONE: fputs("None", stdout); break;
    case TENON_KIND_BOOL: fputs(tenon_value_bool(value) ? "true" : "false", stdout); break;
    case TENON_KIND_INT: printf("%" PRId64, tenon_value_int(value)); break;
    case TENON_KIND_FLOAT: print_float(tenon_value_float(value)); break;
    case TENON_KIND_COMPLEX:
        printf("%.15g%+.15gj", tenon_value_float(tenon_value_item(value, 0)),
               tenon_value_float(tenon_value_item(value, 1)));
        break;
    case TENON_KIND_STRING: print_escaped("\"%s\"", tenon_value_string(value)); break;
    case TENON_KIND_TENSOR: print_tensor_type(value); break;
    case TENON_KIND_LIST: print_items(value, "[]"); break;
    case TENON_KIND_TUPLE: print_items(value, "()"); break;
    case TENON_KIND_DICT: print_items(value, "{}"); break;
    default: fputs("an object", stdout); break;
    }
}
