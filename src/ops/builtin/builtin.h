// Plain C inside a lowering: for work whose size a plan should not depend on, and for work that no
// loop over elements expresses.
//
// A lowering calls a builtin as if it were any other function of traced values. The first time,
// that call does not return: the region ends there, and stores the operands. The function runs on
// those, and then the next region lowers the same operator again from its start. This time the call
// returns the results, which are sources like any input, so their sizes may depend on data. What
// the lowering did before the call is dead the second time, unless it is used afterwards too.
//
// So a lowering must make the same calls each time, and make them all before it writes to an
// argument. Its earlier checks do run before the function.
#pragma once

#include "ops/table/table.h"

enum { BUILTIN_OPERANDS = 6, BUILTIN_RESULTS = 4 };

// The function raises errors with `fail`. All tensors are on the CPU, and may have any strides.
typedef struct BuiltinCall {
    const Datum *operands[BUILTIN_OPERANDS];
    const int64_t *settings;
    uint64_t seed;                   // if it draws
    Datum *results[BUILTIN_RESULTS]; // each is None, and those beyond `result_count` are dropped
    tenon_allocate_fn allocate;
    void *allocate_context;
} BuiltinCall;

// Gives the function's results. `reason` is what `explain` says of the end of the region.
Values call_builtin(Builder *b, Builtin builtin, const char *reason, int count,
                    const Value *operands);
#define CALL_BUILTIN(b, builtin, reason, ...)                                                      \
    call_builtin(b, builtin, reason, (int)(sizeof((Value[]){__VA_ARGS__}) / sizeof(Value)),        \
                 (Value[]){__VA_ARGS__})
// Makes a loop: the lowering's last call is made again with these operands, and the lowering then
// starts over and finds the new results. Meanwhile it may write to tensors among the old ones.
_Noreturn void repeat_builtin(Builder *b, Builtin builtin, const char *reason, int count,
                              const Value *operands);
// For a function that is the whole operator. Its operands are the call's first two arguments, where
// those are tensors or containers. A row that is MANY gets a tuple. The lowering must return this
// as it is. The next region can then start after the operator, and guards only the results that it
// uses.
Value use_builtin(Builder *b, const Call *c, Builtin builtin, const char *reason);
// Makes a result a tensor whose elements are yet to be set.
TensorObject *builtin_result(const BuiltinCall *call, int index, DType dtype, const Layout *layout);

// Memory that lasts until the builtin returns. It takes the place of the last result.
static inline void *builtin_scratch(const BuiltinCall *call, size_t bytes) {
    Layout words = {1, {divide_up((int64_t)bytes, sizeof(int64_t))}, {1}};
    return builtin_result(call, BUILTIN_RESULTS - 1, TENON_INT64, &words)->data;
}

// Settings are ints, so a float goes as its bits.
static inline int64_t setting_of_float(double number) {
    return (Scalar){.f64 = number}.i64;
}

static inline double float_of_setting(int64_t setting) {
    return (Scalar){.i64 = setting}.f64;
}

// The only element of x as a number of this dtype: bool, int64 or float64. Unlike `tensor_item`, it
// takes a tensor that the lowering itself has computed, or one on a GPU.
Tensor *read_number(Builder *b, Tensor *x, DType dtype);

// x itself, or a copy if it is on a GPU.
Tensor *on_cpu(Builder *b, Tensor *x);

// The element that is `position`th in row-major order.
static inline Scalar element_at(const TensorObject *x, int64_t position) {
    return scalar_load(x->dtype, x->data, layout_offset(&x->layout, position));
}

// sort.c. An integer that sorts as the value does. NaN is the greatest, and the two zeros are
// equal.
uint64_t sorting_key(DType dtype, Scalar value);
// membership.c. `isin` by a builtin if comparing every pair would be slow, or else NULL.
Tensor *isin_by_builtin(Builder *b, const Call *c);
// search.c. `index(self, indices)` by a builtin if its only index is a mask, or else NULL.
Tensor *index_by_one_mask(Builder *b, const Call *c);
// search.c. For each dimension of the mask, the positions along it of the elements that are set.
Values mask_positions(Builder *b, Tensor *mask);
