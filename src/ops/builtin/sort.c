// sort and topk. Each row's elements become integer keys, and threads share the rows. A host is
// left to do these if there is one.
#include "ops/builtin/sort.h"

#include "base/parallel.h"

#include <math.h>
#include <string.h>

enum { SORT_DIM, SORT_COUNT, SORT_DESCENDING, SORT_FORM };
enum { FORM_TOPK, FORM_SORT, FORM_ARGSORT };

// ---- Keys ----

uint64_t sorting_key(DType dtype, Scalar value) {
    const uint64_t sign = 1ULL << 63;
    if (!dtype_is_float(dtype))
        return (uint64_t)scalar_to_int(dtype, value) ^ sign;
    if (dtype != TENON_FLOAT64)
        return key_of_float32((float)scalar_to_double(dtype, value));
    Scalar x = {.f64 = value.f64 + 0.0};
    return isnan(x.f64) ? UINT64_MAX : x.bits ^ (x.bits & sign ? UINT64_MAX : sign);
}

static inline Entry entry_at(const TensorObject *row, int64_t index, bool is_descending) {
    uint64_t key = key_at(row->dtype, row->data, index * row->layout.strides[0]);
    return (Entry){is_descending ? ~key : key, index};
}

// ---- The first few, by a heap ----

// Equal values keep their order, so every sort is stable.
static bool is_later(Entry a, Entry b) {
    return a.key != b.key ? a.key > b.key : a.index > b.index;
}

// Puts `entry` at `place` of a heap whose root is the latest, and lets it sink.
static void sink(Entry *heap, int64_t count, int64_t place, Entry entry) {
    while (2 * place + 1 < count) {
        int64_t child = 2 * place + 1;
        child += child + 1 < count && is_later(heap[child + 1], heap[child]);
        if (!is_later(heap[child], entry))
            break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = entry;
}

// The first place from `index` on whose element might come before the one at `latest`. Most of a
// long row is passed here, without being made into keys. A NaN on either side stops it.
static int64_t next_candidate(const TensorObject *row, bool is_descending, int64_t latest,
                              int64_t index) {
    if (row->dtype != TENON_FLOAT32)
        return index;
    const float *values = (const float *)row->data;
    int64_t stride = row->layout.strides[0];
    float sign = is_descending ? -1.0F : 1.0F;
    float bound = sign * values[latest * stride];
    while (index < row->layout.sizes[0] - 1 && sign * values[index * stride] >= bound)
        index++;
    return index;
}

// Leaves in `heap`, sorted, the `count` entries of a row that come first. The heap holds the best
// so far, so most elements of a long row are only compared with its root.
static void find_first(const TensorObject *row, bool is_descending, Entry *heap, int64_t count) {
    for (int64_t i = 0; i < row->layout.sizes[0]; i++) {
        i = i < count ? i : next_candidate(row, is_descending, heap[0].index, i);
        Entry entry = entry_at(row, i, is_descending);
        if (i < count)
            sink(heap, count, count - 1 - i, entry);
        else if (is_later(heap[0], entry))
            sink(heap, count, 0, entry);
    }
    for (int64_t left = count - 1; left > 0; left--) {
        Entry last = heap[left];
        heap[left] = heap[0];
        sink(heap, left, 0, last);
    }
}

// ---- All, byte by byte ----

// Equal bytes keep their order, so the passes from the lowest byte up leave the keys sorted.
static void sort_by_byte(const Entry *from, Entry *to, int64_t count, int shift) {
    int64_t places[UINT8_MAX + 2] = {0};
    for (int64_t i = 0; i < count; i++)
        places[(uint8_t)(from[i].key >> shift) + 1]++;
    for (int byte = 0; byte < UINT8_MAX; byte++)
        places[byte + 1] += places[byte];
    for (int64_t i = 0; i < count; i++)
        to[places[(uint8_t)(from[i].key >> shift)]++] = from[i];
}

static void sort_by_insertion(Entry *entries, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        Entry entry = entries[i];
        int64_t place = i;
        while (place && entries[place - 1].key > entry.key) {
            entries[place] = entries[place - 1];
            place--;
        }
        entries[place] = entry;
    }
}

// The entries are sorted but for the bits below `shift`.
static void sort_ties(Entry *entries, Entry *spare, int64_t count, int shift) {
    for (int64_t i = 1; i < count; i++) {
        if (entries[i - 1].key <= entries[i].key)
            continue;
        int64_t start = i - 1;
        int64_t end = i + 1;
        while (start && !((entries[start - 1].key ^ entries[i].key) >> shift))
            start--;
        while (end < count && !((entries[end].key ^ entries[i].key) >> shift))
            end++;
        if (sort_entries(entries + start, spare, end - start) == spare)
            memcpy(entries + start, spare, (size_t)(end - start) * sizeof(Entry));
    }
}

Entry *sort_entries(Entry *entries, Entry *spare, int64_t count) {
    // Each pass over bytes has 256 places to add up, however few the entries are.
    enum { FEW_ENTRIES = 32, SPARE_BITS = 4 };
    if (count <= FEW_ENTRIES) {
        sort_by_insertion(entries, count);
        return entries;
    }
    uint64_t differing = 0;
    for (int64_t i = 0; i < count; i++)
        differing |= entries[i].key ^ entries[0].key;
    // The highest bits of long keys tell nearly all of them apart, so the rest are left for later.
    int highest = 64 - __builtin_clzll(differing | 1);
    int enough = (int)round_up(64 - __builtin_clzll((uint64_t)count) + SPARE_BITS, 8);
    int lowest = highest > 32 && highest > enough ? highest - enough : 0;
    for (int shift = lowest; shift < highest; shift += 8) {
        if (!(uint8_t)(differing >> shift))
            continue;
        sort_by_byte(entries, spare, count, shift);
        Entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    if (lowest)
        sort_ties(entries, spare, count, lowest);
    return entries;
}

const Entry *sort_row(const TensorObject *row, bool is_descending, Entry *entries) {
    int64_t count = row->layout.sizes[0];
    for (int64_t i = 0; i < count; i++)
        entries[i] = entry_at(row, i, is_descending);
    return sort_entries(entries, entries + count, count);
}

// ---- Rows ----

typedef struct Sorting {
    const TensorObject *x;
    const TensorObject *values;
    const TensorObject *indices;
    int dim;
    int64_t count; // of each row, to keep
    bool is_descending;
    bool uses_heap;
} Sorting;

static TensorObject row_of(const TensorObject *x, int dim, int64_t row) {
    TensorObject part = *x;
    Layout others = layout_without(&x->layout, DIM_BIT(dim));
    part.data += layout_offset(&others, row) * dtype_size(x->dtype);
    part.layout =
        (Layout){1, {x->layout.rank ? x->layout.sizes[dim] : 1}, {x->layout.strides[dim]}};
    return part;
}

static void sort_rows(int64_t first, int64_t last, char *scratch, const void *context) {
    const Sorting *s = context;
    for (int64_t row = first; row < last; row++) {
        TensorObject source = row_of(s->x, s->dim, row);
        TensorObject values = row_of(s->values, s->dim, row);
        TensorObject indices = row_of(s->indices, s->dim, row);
        const Entry *sorted = (Entry *)scratch;
        if (s->uses_heap)
            find_first(&source, s->is_descending, (Entry *)scratch, s->count);
        else
            sorted = sort_row(&source, s->is_descending, (Entry *)scratch);
        for (int64_t i = 0; i < s->count; i++) {
            Scalar value =
                scalar_load(source.dtype, source.data, sorted[i].index * source.layout.strides[0]);
            scalar_store(source.dtype, values.data, i * values.layout.strides[0], value);
            ((int64_t *)indices.data)[i * indices.layout.strides[0]] = sorted[i].index;
        }
    }
}

static void run_sort(const BuiltinCall *call) {
    // A heap is faster for a short row, or for a small share of a long one.
    enum { SHORT_ROW = 48, SMALL_SHARE = 32, ELEMENT_CYCLES = 16 };
    const TensorObject *x = call->operands[0]->tensor;
    Sorting s = {x, .dim = (int)call->settings[SORT_DIM], call->settings[SORT_COUNT],
                 .is_descending = call->settings[SORT_DESCENDING]};
    int64_t form = call->settings[SORT_FORM];
    Layout layout = x->layout;
    layout.sizes[s.dim] = s.count;
    layout = layout_in_format(&layout, form == FORM_TOPK ? FORMAT_CONTIGUOUS : FORMAT_PRESERVE);
    s.values = builtin_result(call, form == FORM_ARGSORT, x->dtype, &layout);
    s.indices = builtin_result(call, form != FORM_ARGSORT, TENON_INT64, &layout);
    if (!layout_count(&layout))
        return;
    int64_t rows = layout_count(&layout) / s.count;
    int64_t length = layout_count(&x->layout) / rows;
    s.uses_heap = length <= SHORT_ROW || s.count <= length / SMALL_SHARE;
    size_t bytes = (size_t)(s.uses_heap ? s.count : 2 * length) * sizeof(Entry);
    must(share_tasks(&(Tasks){sort_rows, &s, rows, (double)length * ELEMENT_CYCLES, bytes}));
}

static Value lower_sort(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int dim = dim_argument(b, c, "dim", rank_of(x));
    Builtin sort = {run_sort,
                    .settings = {dim, rank_of(x) ? sizes_of(x)[dim] : 1,
                                 bool_argument(b, c, "descending"),
                                 c->row->flags & MANY ? FORM_SORT : FORM_ARGSORT},
                    .result_count = 1 + !!(c->row->flags & MANY)};
    return use_builtin(b, c, sort, "sorting is not fused");
}

static Value lower_topk(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int dim = dim_argument(b, c, "dim", rank_of(x));
    int64_t count = int_argument(b, c, "k");
    int64_t size = rank_of(x) ? sizes_of(x)[dim] : 1;
    if (count < 0 || count > size)
        invalid("k must be from 0 to %lld, but is %lld", (long long)size, (long long)count);
    if (x->dtype == TENON_BOOL)
        invalid("does not support bool input");
    Builtin sort = {
        run_sort,
        .settings = {dim, rank_of(x) ? count : 1, bool_argument(b, c, "largest"), FORM_TOPK},
        .result_count = 2};
    return use_builtin(b, c, sort, "sorting is not fused");
}

#define ORDER "int dim=-1, bool descending=False)"

// clang-format off
const Operator SORT_OPERATORS[] = {
    {"sort(Tensor self, " ORDER, PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_sort},
    {"sort(Tensor self, bool? stable, " ORDER, PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_sort},
    {"argsort(Tensor self, " ORDER, PLAIN, WITHOUT_HOST, .lower_value = lower_sort},
    {"argsort(Tensor self, bool stable, " ORDER, PLAIN, WITHOUT_HOST, .lower_value = lower_sort},
    {"topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)", PLAIN, MANY | WITHOUT_HOST, .lower_value = lower_topk},
    {0},
};
// clang-format on
