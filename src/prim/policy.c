// The two policies side by side, with a reason for each value, and the choices that read them.
#include "prim/policy.h"

const Policy FOR_EXACT_SIZES = {
    .sums_few_products_in_float64 = true,
    // Summing tap by tap has an error as low as that of runs whose length is the root of the whole.
    // So a sum shorter than this gets runs of 16, and not of 32.
    .short_sum = 512,
    .split_work_factor = 1,
    .always_leaves_a_rest = false,
    // A microsecond, in the unit of fuse/cost.h. A launch takes far less, but one more kernel also
    // has to be compiled.
    .kernel_cost = 24000,
    // About a core's own cache. Storing more than this costs a trip to memory.
    .cached_bytes = 1 << 20,
    // Groups with no more elements merge even if that shortens an inner loop, to save the launch.
    .tiny_group = 1 << 12,
    // A folded value stays in memory for good. With more bytes than this, it may be at most
    // twice what it is made from.
    .small_fold = 1 << 20,
    .folds_gathers = true,
    // Less than this stays in the cache between two kernels, even if they are not chained.
    .least_chained_bytes = 256 << 10,
    .rolls_chains = true,
};

const Policy FOR_VARYING_SIZES = {
    .sums_few_products_in_float64 = false,
    .short_sum = 0,
    // Splitting a reduction takes new kernels, so it is put off until threads gain more from it.
    .split_work_factor = 8,
    // A reduction in pieces has extra work for the elements that are left over. That work is there
    // even if the pieces divide the length, so that all lengths get the same kernels.
    .always_leaves_a_rest = true,
    // Only the ratios of sizes may count, so fixed costs and the size of the cache do not.
    .kernel_cost = 0,
    .cached_bytes = INT64_MAX,
    .tiny_group = 0,
    .small_fold = 0,
    // A folded gather saves its readers little, and each shape would keep a copy of its own.
    .folds_gathers = false,
    .least_chained_bytes = 0,
    // Which kernels are worth rolling together, and along which axes, turns on their sizes.
    .rolls_chains = false,
};

// ---- Sums of products ----

DType policy_sum_dtype(const PrimGraph *g, DType dtype, bool are_few) {
    bool is_free = are_few && g->policy->sums_few_products_in_float64 &&
                   g->traits_of(g->device)->has_cheap_float64;
    return is_free && dtype == TENON_FLOAT32 ? TENON_FLOAT64 : dtype;
}

// A sum's error grows with its length, so it is made of runs that each start from zero. Long runs
// match the error of eager's matrix kernels.
static int longest_run(const Policy *policy, Summing summing, int64_t length) {
    enum { LONG_RUN = 128, SHORT_RUN = 32, SHORTEST_RUN = 16 };
    if (summing == SUM_AS_MATRIX_PRODUCT)
        return LONG_RUN;
    // Runs are most accurate when they are about as many as they are long.
    if (summing == SUM_BY_SAMPLES)
        return length < 8 * policy->short_sum ? SHORT_RUN : LONG_RUN;
    return length < policy->short_sum ? SHORTEST_RUN : SHORT_RUN;
}

Accumulation policy_accumulation(const PrimGraph *g, Summing summing, DType dtype, int64_t length,
                                 double multiplications) {
    bool are_few = length > 1 && multiplications <= FEW_MULTIPLICATIONS;
    return (Accumulation){policy_sum_dtype(g, dtype, are_few),
                          .longest_run = longest_run(g->policy, summing, length)};
}

// ---- Work in pieces ----

int64_t policy_piece_length(const PrimGraph *g, Device device, int64_t count, int64_t length,
                            bool is_along_rows) {
    const Traits *traits = g->traits_of(device);
    Splitting splitting = is_along_rows ? traits->along_rows : traits->down_columns;
    // A device with many threads gains too much from pieces for them to be put off.
    int factor = traits->has_many_threads ? 1 : g->policy->split_work_factor;
    bool splits = count < splitting.enough_results &&
                  length >= traits->fewest_pieces * splitting.shortest_piece &&
                  count * length >= factor * traits->least_split_work;
    return splits ? max_int(length / traits->most_pieces, splitting.shortest_piece) : 0;
}
