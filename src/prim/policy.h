// The choices that turn on how large a tensor is. They never change what a program means, only
// which kernels compute it, and how those round.
//
// There are two policies. A model's first shapes get kernels that are chosen for their exact sizes.
// Once its sizes vary (code/widening.h), all shapes must lead to the same kernels, so that they can
// share code. No choice may then depend on whether a size passes a threshold, and each is made as
// it would be for large sizes.
#pragma once

#include "prim/prim.h"

// policy.c gives each value, with its reason.
struct Policy {
    // Lowerings.
    bool sums_few_products_in_float64;
    int64_t short_sum;
    int split_work_factor;
    bool always_leaves_a_rest;

    // The partitioner.
    double kernel_cost;
    int64_t cached_bytes;
    int64_t tiny_group;
    int64_t small_fold;
    bool folds_gathers;
    int64_t least_chained_bytes;
    bool rolls_chains;
};

extern const Policy FOR_EXACT_SIZES, FOR_VARYING_SIZES;

// ---- Sums of products ----

// How eager PyTorch sums for an operator. Tenon's sum must be about as accurate.
typedef enum Summing {
    SUM_AS_MATRIX_PRODUCT,
    SUM_TAP_BY_TAP, // as a transposed convolution does: each tap by itself, and then their totals
    SUM_BY_SAMPLES  // as the gradient of a convolution's weights does
} Summing;

// The worst error among a few sums is a matter of luck, and may be several times eager's. So up to
// this many products are summed in float64, which costs less than the call itself does.
enum { FEW_MULTIPLICATIONS = 4096 };
// A call from autograd costs tens of microseconds, so in a gradient more count as few.
enum { FEW_BESIDE_AUTOGRAD = 16 * FEW_MULTIPLICATIONS };

// The dtype in which products of `dtype` are made and summed.
DType policy_sum_dtype(const PrimGraph *g, DType dtype, bool are_few);
// How a contraction with sums of this length accumulates.
Accumulation policy_accumulation(const PrimGraph *g, Summing summing, DType dtype, int64_t length,
                                 double multiplications);

// ---- Work in pieces ----

// For `count` reductions of `length` elements each: about how long their pieces should be, or 0 if
// each is better done whole.
int64_t policy_piece_length(const PrimGraph *g, Device device, int64_t count, int64_t length,
                            bool is_along_rows);
