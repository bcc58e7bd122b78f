// Sorting, for the builtins that need it. Elements of any dtype become integer keys.
#pragma once

#include "ops/builtin/builtin.h"

#include <math.h>

typedef struct Entry {
    uint64_t key;
    int64_t index;
} Entry;

// A float's bits are a sign and a size. Flipping the sign, and the size too if it is negative,
// gives their order.
static inline uint64_t key_of_float32(float value) {
    Scalar x = {.f32 = value + 0.0F};
    uint32_t bits = (uint32_t)x.bits;
    return isnan(value) ? UINT32_MAX : bits ^ (bits >> 31 ? UINT32_MAX : 1U << 31);
}

// The sorting_key of an element, without a call for the commonest dtypes.
static inline uint64_t key_at(DType dtype, const char *data, int64_t offset) {
    const uint64_t sign = 1ULL << 63;
    if (dtype == TENON_FLOAT32)
        return key_of_float32(((const float *)data)[offset]);
    if (dtype == TENON_INT64)
        return ((const uint64_t *)data)[offset] ^ sign;
    if (dtype == TENON_INT32)
        return (uint64_t)(int64_t)((const int32_t *)data)[offset] ^ sign;
    if (dtype == TENON_UINT8 || dtype == TENON_BOOL)
        return ((const uint8_t *)data)[offset] ^ sign;
    return sorting_key(dtype, scalar_load(dtype, data, offset));
}

// By rising key. Equal keys keep their order. `spare` has room for as many, and this gives
// whichever of the two arrays holds the result.
Entry *sort_entries(Entry *entries, Entry *spare, int64_t count);
// The same for the elements of a vector. `entries` has room for them twice over.
const Entry *sort_row(const TensorObject *row, bool is_descending, Entry *entries);
