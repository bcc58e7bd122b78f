// `isin` for many candidates, which go into a hash table.
#include "ops/builtin/builtin.h"

#include "base/table.h"

#include <math.h>
#include <stdlib.h>

// With up to this many candidates or elements, a kernel that compares every pair is as fast.
enum { FEW_CANDIDATES = 256 };

typedef struct KeySet {
    uint64_t *keys;
    bool *is_taken;
    int bits; // of a place
} KeySet;

// Where the key is, or else the free place where it would go.
static uint64_t place_of(const KeySet *set, uint64_t key) {
    uint64_t mask = (1ULL << set->bits) - 1;
    uint64_t place = hash_bytes(&key, sizeof key) & mask;
    while (set->is_taken[place] && set->keys[place] != key)
        place = (place + 1) & mask;
    return place;
}

// False for a NaN, which equals nothing.
static bool find_key(const TensorObject *x, int64_t position, DType dtype, uint64_t *key) {
    Scalar value = scalar_cast(dtype, x->dtype, element_at(x, position));
    *key = sorting_key(dtype, value);
    return !isnan(scalar_to_double(dtype, value));
}

static void run_isin(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    const TensorObject *candidates = call->operands[1]->tensor;
    DType dtype = promote_types(x->dtype, candidates->dtype);
    Layout layout = layout_row_major(x->layout.rank, x->layout.sizes);
    bool *found = (bool *)builtin_result(call, 0, TENON_BOOL, &layout)->data;
    int64_t count = layout_count(&candidates->layout);
    KeySet set = {.bits = 65 - __builtin_clzll((uint64_t)count)};
    size_t bytes = (sizeof(uint64_t) + sizeof(bool)) << set.bits;
    set.keys = calloc(1, bytes);
    if (!set.keys)
        fail_out_of_memory(bytes);
    set.is_taken = (bool *)(set.keys + (1ULL << set.bits));
    uint64_t key = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!find_key(candidates, i, dtype, &key))
            continue;
        uint64_t place = place_of(&set, key);
        set.keys[place] = key;
        set.is_taken[place] = true;
    }
    for (int64_t i = 0, all = layout_count(&layout); i < all; i++) {
        bool is_in = find_key(x, i, dtype, &key) && set.is_taken[place_of(&set, key)];
        found[i] = is_in != (bool)call->settings[0];
    }
    free(set.keys);
}

Tensor *isin_by_builtin(Builder *b, const Call *c) {
    int64_t fewest =
        min_int(count_of(operand(c, "elements")), count_of(operand(c, "test_elements")));
    if (fewest <= FEW_CANDIDATES || b->prims.device != TENON_CPU)
        return NULL;
    Builtin search = {run_isin, .settings = {bool_argument(b, c, "invert")}};
    return use_builtin(b, c, search, "it has too many pairs to compare").tensor;
}
