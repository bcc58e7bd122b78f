// `unique`, of elements or of slices along a dimension. How many there are depends on their values,
// so this is plain C, on one thread. A host is left to do it if there is one.
//
// All the slices start as one group. Each of their elements in turn sorts every group, and splits
// it where that element differs. At the end a group is a set of equal slices, and the groups are in
// order. `unique_consecutive` only splits. An element counts as a slice of one.
#include "base/inlined.h"
#include "ops/builtin/runs.h"
#include "ops/builtin/sort.h"

#include <string.h>

enum { UNIQUE_DIM, UNIQUE_SORTS, UNIQUE_WANTS_INVERSE, UNIQUE_WANTS_COUNTS };
enum { RESULT_VALUES, RESULT_INVERSE, RESULT_COUNTS };

typedef struct Groups {
    TensorObject slice; // the first
    int64_t step;       // from one slice to the next
    int64_t slices;
    Entry *order; // the slices, group by group, and as much room again; or NULL if none are sorted
    bool *starts; // for each place in that order, whether a group starts there
    int64_t count;
} Groups;

static inline int64_t slice_at(const Groups *g, int64_t place) {
    return g->order ? g->order[place].index : place;
}

// ---- Splitting ----

// A NaN has the greatest key of its dtype, and equals nothing.
static inline bool differ(DType dtype, bool is_float, uint64_t key, uint64_t other) {
    return (key != other) |
           (is_float & (key == (dtype == TENON_FLOAT64 ? UINT64_MAX : UINT32_MAX)));
}

// `data` is the first slice's element, among those by which to split.
static void split_in_place(Groups *g, const char *data) {
    DType dtype = g->slice.dtype;
    bool is_float = dtype_is_float(dtype);
    bool *starts = g->starts;
    uint64_t previous = key_at(dtype, data, 0);
    int64_t added = 0;
    for (int64_t i = 1, step = g->step, slices = g->slices; i < slices; i++) {
        uint64_t key = key_at(dtype, data, i * step);
        bool differs = differ(dtype, is_float, key, previous);
        added += differs & !starts[i];
        starts[i] |= differs;
        previous = key;
    }
    g->count += added;
}

static void sort_and_split(Groups *g, const char *data, int64_t start, int64_t end) {
    DType dtype = g->slice.dtype;
    bool is_float = dtype_is_float(dtype);
    Entry *group = g->order + start;
    int64_t count = end - start;
    for (int64_t i = 0; i < count; i++)
        group[i].key = key_at(dtype, data, group[i].index * g->step);
    const Entry *sorted = sort_entries(group, g->order + g->slices, count);
    bool *starts = g->starts + start;
    int64_t added = 0;
    group[0] = sorted[0];
    for (int64_t i = 1; i < count; i++) {
        added += starts[i] = differ(dtype, is_float, sorted[i].key, sorted[i - 1].key);
        group[i] = sorted[i];
    }
    g->count += added;
}

static void split_all(Groups *g, const char *data) {
    if (!g->order) {
        split_in_place(g, data);
        return;
    }
    for (int64_t start = 0, end = 1; start < g->slices; start = end++) {
        while (end < g->slices && !g->starts[end])
            end++;
        if (end - start > 1)
            sort_and_split(g, data, start, end);
    }
}

// `memory` has room for the flags, after two entries for each slice if they are sorted.
static void find_groups(Groups *g, bool sorts, void *memory) {
    g->order = sorts ? memory : NULL;
    g->starts = sorts ? (bool *)(g->order + 2 * g->slices) : memory;
    if (!g->slices)
        return;
    if (sorts)
        for (int64_t i = 0; i < g->slices; i++)
            g->order[i].index = i;
    memset(g->starts, 0, (size_t)g->slices);
    g->starts[0] = true;
    g->count = 1;
    const Layout *layout = &g->slice.layout;
    for (int64_t i = 0, all = layout_count(layout); i < all; i++) {
        if (g->count == g->slices)
            break;
        split_all(g, g->slice.data + layout_offset(layout, i) * dtype_size(g->slice.dtype));
    }
}

// ---- Results ----

// A result that is not wanted is empty, and gives NULL.
static int64_t *ints_result(const BuiltinCall *call, int index, bool is_wanted, Layout sizes) {
    Layout layout = is_wanted ? layout_row_major(sizes.rank, sizes.sizes) : (Layout){1, {0}, {1}};
    char *data = builtin_result(call, index, TENON_INT64, &layout)->data;
    return is_wanted ? (int64_t *)data : NULL;
}

static int64_t *inverse_result(const BuiltinCall *call) {
    Layout sizes = call->operands[0]->tensor->layout;
    if (call->settings[UNIQUE_DIM] != NONE)
        sizes = (Layout){1, .sizes = {sizes.sizes[call->settings[UNIQUE_DIM]]}};
    return ints_result(call, RESULT_INVERSE, call->settings[UNIQUE_WANTS_INVERSE], sizes);
}

static int64_t *counts_result(const BuiltinCall *call, int64_t count) {
    return ints_result(call, RESULT_COUNTS, call->settings[UNIQUE_WANTS_COUNTS],
                       (Layout){1, .sizes = {count}});
}

static inline void copy_sized(char *to, const char *from, int64_t step, int64_t count,
                              size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + (size_t)i * size, from + i * step * (int64_t)size, size);
}

// Each size has a loop of its own, in which it is a constant.
static inline void copy_spaced(char *to, const char *from, int64_t step, int64_t count, int size) {
    switch (size) {
    case 1: copy_sized(to, from, step, count, 1); break;
    case 2: copy_sized(to, from, step, count, 2); break;
    case 4: copy_sized(to, from, step, count, 4); break;
    default: copy_sized(to, from, step, count, 8); break;
    }
}

// To row-major order. The layout has at least one dimension.
static void copy_elements(char *to, const char *from, const Layout *layout, int size) {
    for (Run run = {0}; run_next(&run, layout); to += run.count * size)
        copy_spaced(to, from + run_offset(&run, layout) * size, layout->strides[layout->rank - 1],
                    run.count, size);
}

// The first slice of each group. As in eager, they lie one after another in memory.
static void write_values(const BuiltinCall *call, Groups g) {
    int dim = (int)max_int(call->settings[UNIQUE_DIM], 0);
    Layout each = layout_row_major(g.slice.layout.rank, g.slice.layout.sizes);
    int64_t length = layout_count(&each);
    Layout layout = layout_with_dimension(&each, dim);
    layout.sizes[dim] = g.count;
    layout.strides[dim] = length;
    char *to = builtin_result(call, RESULT_VALUES, g.slice.dtype, &layout)->data;
    merge_dimensions(&g.slice.layout, &each);
    int size = dtype_size(g.slice.dtype);
    // Sorted elements lie scattered, but an int64's key is at hand, and differs only in its sign.
    bool uses_keys = g.order && length == 1 && g.slices > 1 && g.slice.dtype == TENON_INT64;
    for (int64_t i = 0; i < g.slices; i++) {
        if (!g.starts[i])
            continue;
        const char *from = g.slice.data + slice_at(&g, i) * g.step * size;
        if (uses_keys)
            *(uint64_t *)to = g.order[i].key ^ 1ULL << 63;
        else if (length == 1)
            copy_spaced(to, from, 0, 1, size);
        else
            copy_elements(to, from, &g.slice.layout, size);
        to += length * size;
    }
}

static void write_members(const BuiltinCall *call, Groups g) {
    int64_t *inverse = inverse_result(call);
    if (inverse)
        for (int64_t i = 0, group = -1; i < g.slices; i++)
            inverse[slice_at(&g, i)] = group += g.starts[i];
    int64_t *counts = counts_result(call, g.count);
    if (!counts)
        return;
    for (int64_t i = 0, group = -1; i < g.slices; i++)
        counts[group += g.starts[i]] = i + 1; // where it ends
    for (int64_t group = g.count - 1; group > 0; group--)
        counts[group] -= counts[group - 1];
}

// ---- Integers that lie close together, such as labels, are counted and not sorted ----

// False if they are too far apart. `tally` has room for as many ints as there are elements.
static bool count_labels(const BuiltinCall *call, Groups g, int64_t *tally) {
    DType dtype = g.slice.dtype;
    uint64_t least = UINT64_MAX;
    uint64_t greatest = 0;
    for (int64_t i = 0; i < g.slices; i++) {
        uint64_t key = key_at(dtype, g.slice.data, i * g.step);
        least = key < least ? key : least;
        greatest = key > greatest ? key : greatest;
        if (greatest - least >= (uint64_t)g.slices)
            return false;
    }
    uint64_t range = greatest - least + 1;
    memset(tally, 0, range * sizeof *tally);
    for (int64_t i = 0; i < g.slices; i++)
        g.count += !tally[key_at(dtype, g.slice.data, i * g.step) - least]++;
    char *values = builtin_result(call, RESULT_VALUES, dtype, &(Layout){1, {g.count}, {1}})->data;
    int64_t *counts = counts_result(call, g.count);
    uint64_t key_of_zero = sorting_key(dtype, (Scalar){0});
    int64_t group = 0;
    for (uint64_t i = 0; i < range; i++) {
        if (!tally[i])
            continue;
        scalar_store(dtype, values, group,
                     scalar_from_int(dtype, (int64_t)(least + i - key_of_zero)));
        if (counts)
            counts[group] = tally[i];
        tally[i] = group++;
    }
    int64_t *inverse = inverse_result(call);
    if (inverse)
        for (int64_t i = 0; i < g.slices; i++)
            inverse[i] = tally[key_at(dtype, g.slice.data, i * g.step) - least];
    return true;
}

// ---- Runs of equal elements take just one pass ----

static inline bool are_equal(DType dtype, size_t size, const char *a, const char *b) {
    if (dtype == TENON_FLOAT32)
        return *(const float *)a == *(const float *)b;
    if (dtype == TENON_FLOAT64)
        return *(const double *)a == *(const double *)b;
    return !memcmp(a, b, size);
}

typedef struct Runs {
    char *values;
    int64_t *inverse; // these two may be NULL
    int64_t *counts;
} Runs;

// Gives the number of runs. It is compiled for each dtype, of which only the size matters unless it
// is a float.
INLINED int64_t copy_runs(Runs runs, Groups g, DType dtype, size_t size) {
    int64_t step = g.step * (int64_t)size;
    const char *element = g.slice.data;
    int64_t run = 0;
    int64_t start = 0;
    memcpy(runs.values, element, size);
#pragma GCC unroll 4
    for (int64_t i = 1; i < g.slices; i++) {
        element += step;
        if (!are_equal(dtype, size, element, element - step)) {
            if (runs.counts)
                runs.counts[run] = i - start;
            memcpy(runs.values + (size_t)++run * size, element, size);
            start = i;
        }
        if (runs.inverse)
            runs.inverse[i] = run;
    }
    if (runs.counts)
        runs.counts[run] = g.slices - start;
    return run + 1;
}

// The loop takes about two cycles for each element, so each form has a copy without the tests.
INLINED int64_t find_runs(Runs runs, Groups g, DType dtype, size_t size) {
    if (runs.inverse)
        runs.inverse[0] = 0;
    if (runs.inverse && runs.counts)
        return copy_runs(runs, g, dtype, size);
    if (runs.inverse)
        return copy_runs((Runs){runs.values, .inverse = runs.inverse}, g, dtype, size);
    if (runs.counts)
        return copy_runs((Runs){runs.values, .counts = runs.counts}, g, dtype, size);
    return copy_runs((Runs){.values = runs.values}, g, dtype, size);
}

static int64_t find_runs_of_any(Runs runs, Groups g) {
    if (g.slice.dtype == TENON_FLOAT32)
        return find_runs(runs, g, TENON_FLOAT32, sizeof(float));
    if (g.slice.dtype == TENON_FLOAT64)
        return find_runs(runs, g, TENON_FLOAT64, sizeof(double));
    switch (dtype_size(g.slice.dtype)) {
    case 1: return find_runs(runs, g, TENON_INT8, 1);
    case 2: return find_runs(runs, g, TENON_INT16, 2);
    case 4: return find_runs(runs, g, TENON_INT32, 4);
    default: return find_runs(runs, g, TENON_INT64, 8);
    }
}

// As in eager, the results have room for every element, and show only the part that is used.
static void write_runs(const BuiltinCall *call, Groups g) {
    Layout layout = {1, {g.slices}, {1}};
    Runs runs = {builtin_result(call, RESULT_VALUES, g.slice.dtype, &layout)->data,
                 inverse_result(call), counts_result(call, g.slices)};
    layout.sizes[0] = find_runs_of_any(runs, g);
    Datum *values = call->results[RESULT_VALUES];
    Datum *counts = call->results[RESULT_COUNTS];
    must(datum_set_view(values, values->tensor, &layout, 0));
    if (runs.counts)
        must(datum_set_view(counts, counts->tensor, &layout, 0));
}

// ---- The operators ----

static void run_unique(const BuiltinCall *call) {
    bool sorts = call->settings[UNIQUE_SORTS];
    bool is_flat = call->settings[UNIQUE_DIM] == NONE;
    int dim = is_flat ? 0 : (int)call->settings[UNIQUE_DIM];
    TensorObject x = *call->operands[0]->tensor;
    int64_t slices = is_flat ? layout_count(&x.layout) : x.layout.sizes[dim];
    if (is_flat)
        merge_dimensions(&x.layout, &(Layout){0});
    size_t copy_bytes = is_flat && x.layout.rank > 1 ? (size_t)slices * sizeof(Scalar) : 0;
    size_t group_bytes = (size_t)slices * (sizeof(bool) + (sorts ? 2 * sizeof(Entry) : 0));
    char *memory = builtin_scratch(call, copy_bytes + group_bytes);
    if (copy_bytes) {
        copy_elements(memory, x.data, &x.layout, dtype_size(x.dtype));
        x.data = memory;
        memory += copy_bytes;
    }
    if (is_flat && x.layout.rank != 1)
        x.layout = (Layout){1, {slices}, {1}};
    Groups g = {x, x.layout.strides[dim], .slices = slices};
    g.slice.layout = layout_without(&x.layout, DIM_BIT(dim));
    if (is_flat && sorts && slices && !dtype_is_float(x.dtype) &&
        count_labels(call, g, (int64_t *)memory))
        return;
    if (is_flat && !sorts && slices && !dtype_is_narrow_float(x.dtype)) {
        write_runs(call, g);
        return;
    }
    find_groups(&g, sorts, memory);
    write_values(call, g);
    write_members(call, g);
}

// Whatever `sorted` says, eager sorts. Along a dimension it also gives all three results.
static Value lower_unique(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int dim = NONE;
    if (is_given(c, "dim?") &&
        (rank_of(x) != 1 || int_argument(b, c, "dim?") != 0 || name_has(c, "_dim"))) {
        if (!rank_of(x))
            fail(TENON_ERROR_INDEX, "the tensor has no dimensions");
        dim = dim_argument(b, c, "dim?", rank_of(x));
        if (!reduced_count(x, ~DIM_BIT(dim)))
            invalid("the slices of sizes %s along dimension %d are empty", shape_text(b, x), dim);
    }
    bool gives_all = dim != NONE && !follows_cuda(b);
    Builtin unique = {run_unique,
                      .settings = {dim, !name_has(c, "consecutive"),
                                   gives_all || bool_argument(b, c, "return_inverse"),
                                   gives_all || bool_argument(b, c, "return_counts?")},
                      .result_count = has_parameter(c, "return_counts") ? 3 : 2};
    return use_builtin(b, c, unique, "the size of its result depends on values");
}

#define WANTED "bool return_inverse=False, bool return_counts=False"

// clang-format off
const Operator UNIQUE_OPERATORS[] = {
    {"_unique(Tensor self, bool sorted=True, bool return_inverse=False)", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_unique},
    {"_unique2(Tensor self, bool sorted=True, " WANTED ")", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_unique},
    {"unique_dim(Tensor self, int dim, bool sorted=True, " WANTED ")", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_unique},
    {"unique_consecutive(Tensor self, " WANTED ", int? dim=None)", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_unique},
    {"unique_dim_consecutive(Tensor self, int dim, " WANTED ")", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_unique},
    {0},
};
// clang-format on
