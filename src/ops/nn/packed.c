// From padded sequences to packed ones, and back. The sizes of the results depend on the lengths,
// so these are plain C, and one plan serves any lengths.
#include "ops/nn/packed.h"

#include "ops/builtin/builtin.h"

#include <inttypes.h>
#include <string.h>

enum { PACK_BATCH_FIRST, PACK_PADDING, PACK_TOTAL_LENGTH };

static const char SIZED_BY_LENGTHS[] = "the size of its result depends on the lengths";

// ---- Lengths and batch sizes ----

static void require_counts(Builder *b, const char *name, const Tensor *counts) {
    if (rank_of(counts) != 1 || counts->dtype != TENON_INT64 || device_of(counts) != TENON_CPU)
        invalid("%s must be a vector of int64 on the CPU, but is %s %s", name,
                dtype_name(counts->dtype), shape_text(b, counts));
    if (!count_of(counts))
        invalid("%s must not be empty", name);
}

static int64_t count_at(const TensorObject *counts, int64_t i) {
    return ((const int64_t *)counts->data)[i * counts->layout.strides[0]];
}

static void check_batch_sizes(const TensorObject *sizes, int64_t rows) {
    for (int64_t i = 0; i < sizes->layout.sizes[0]; i++) {
        int64_t size = count_at(sizes, i);
        if (size < 1 || (i && size > count_at(sizes, i - 1)))
            invalid("batch_sizes must be positive, and must not rise");
        if (size > rows)
            invalid("batch_sizes add up to more rows than the data has");
        rows -= size;
    }
}

// Gives the batch sizes as a tuple of ints. The setting is the number of rows in the data.
static void run_read_sizes(const BuiltinCall *call) {
    const TensorObject *sizes = call->operands[0]->tensor;
    check_batch_sizes(sizes, call->settings[0]);
    must(tenon_value_set_tuple(call->results[0], (size_t)sizes->layout.sizes[0]));
    for (int64_t i = 0; i < sizes->layout.sizes[0]; i++)
        tenon_value_set_int(&call->results[0]->list->items[i], count_at(sizes, i));
}

Ints starts_of_steps(Builder *b, const Tensor *data, Tensor *batch_sizes) {
    require_counts(b, "batch_sizes", batch_sizes);
    Builtin read = {run_read_sizes, .settings = {sizes_of(data)[0]}};
    Values results = CALL_BUILTIN(b, read, "it needs the batch sizes", tensor_value(batch_sizes));
    Values sizes = list_items(b, results.items[0].list);
    Ints starts = {NEW(b->arena, int64_t, sizes.count + 1), sizes.count + 1};
    for (int i = 0; i < sizes.count; i++)
        starts.items[i + 1] = starts.items[i] + decide_int(b, sizes.items[i].tensor);
    return starts;
}

// In packed.h's picture, lengths count along the rows and batch sizes down the columns. So each
// follows from the other in the same way: item i is how many of the others are above i.
static const TensorObject *transposed_counts(const BuiltinCall *call, const TensorObject *counts) {
    Layout layout = checked_layout(1, (int64_t[]){count_at(counts, 0)});
    TensorObject *result = builtin_result(call, 1, TENON_INT64, &layout);
    int64_t above = counts->layout.sizes[0];
    for (int64_t i = 0; i < layout.sizes[0]; i++) {
        while (count_at(counts, above - 1) <= i)
            above--;
        ((int64_t *)result->data)[i] = above;
    }
    return result;
}

// ---- Copying ----

// `count` of x's rows, from `start` on.
static TensorObject rows_of(TensorObject x, int64_t start, int64_t count) {
    x.data += start * x.layout.strides[0] * dtype_size(x.dtype);
    x.layout.sizes[0] = count;
    return x;
}

// The same for the samples of one step of padded sequences.
static TensorObject samples_of(TensorObject x, int time_dim, int64_t step, int64_t start,
                               int64_t count) {
    x.data += step * x.layout.strides[time_dim] * dtype_size(x.dtype);
    x.layout = layout_without(&x.layout, DIM_BIT(time_dim));
    return rows_of(x, start, count);
}

// Eager does not refuse a length that is more than the input has. It packs the steps that exist.
static void run_pack(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    const TensorObject *lengths = call->operands[1]->tensor;
    int time_dim = (int)call->settings[PACK_BATCH_FIRST];
    int64_t samples = lengths->layout.sizes[0];
    int64_t steps = min_int(count_at(lengths, 0), x->layout.sizes[time_dim]);
    if (count_at(lengths, samples - 1) < 1)
        invalid("every length must be greater than 0");
    Layout layout = layout_without(&x->layout, DIM_BIT(time_dim));
    layout.sizes[0] = 0;
    for (int64_t i = 0; i < samples; i++) {
        if (i && count_at(lengths, i) > count_at(lengths, i - 1))
            invalid("the lengths must be in decreasing order, unless enforce_sorted is False");
        layout.sizes[0] += max_int(min_int(count_at(lengths, i), steps), 0);
    }
    layout = checked_layout(layout.rank, layout.sizes);
    const TensorObject *data = builtin_result(call, 0, x->dtype, &layout);
    const TensorObject *sizes = transposed_counts(call, lengths);
    for (int64_t step = 0, row = 0; step < steps; step++) {
        TensorObject from = samples_of(*x, time_dim, step, 0, count_at(sizes, step));
        TensorObject to = rows_of(*data, row, count_at(sizes, step));
        tensor_copy_elements(&to, &from);
        row += count_at(sizes, step);
    }
}

// x is dense. Each copy doubles the part that is filled.
static void fill_with(TensorObject x, Scalar value) {
    size_t bytes = span_bytes(x.dtype, &x.layout);
    if (bytes)
        scalar_store(x.dtype, x.data, 0, value);
    for (size_t done = (size_t)dtype_size(x.dtype); done < bytes; done *= 2)
        memcpy(x.data + done, x.data, done < bytes - done ? done : bytes - done);
}

// As in eager, the steps are outermost in memory even if the batch comes first.
static void run_unpack(const BuiltinCall *call) {
    const TensorObject *data = call->operands[0]->tensor;
    const TensorObject *sizes = call->operands[1]->tensor;
    int time_dim = (int)call->settings[PACK_BATCH_FIRST];
    int64_t steps = sizes->layout.sizes[0];
    check_batch_sizes(sizes, data->layout.sizes[0]);
    int64_t samples = count_at(sizes, 0);
    Layout layout = layout_with_dimension(&data->layout, 0);
    layout.sizes[0] = max_int(steps, call->settings[PACK_TOTAL_LENGTH]);
    layout.sizes[1] = samples;
    layout = checked_layout(layout.rank, layout.sizes);
    Layout shown = layout;
    for (int d = 0; d < 2; d++) {
        shown.sizes[d] = layout.sizes[d ^ time_dim];
        shown.strides[d] = layout.strides[d ^ time_dim];
    }
    const TensorObject *padded = builtin_result(call, 0, data->dtype, &shown);
    transposed_counts(call, sizes);
    if (!layout_count(&layout))
        return;
    for (int64_t step = 0, row = 0; step < layout.sizes[0]; step++) {
        int64_t count = step < steps ? count_at(sizes, step) : 0;
        TensorObject from = rows_of(*data, row, count);
        TensorObject to = samples_of(*padded, time_dim, step, 0, count);
        tensor_copy_elements(&to, &from);
        fill_with(samples_of(*padded, time_dim, step, count, samples - count),
                  (Scalar){.i64 = call->settings[PACK_PADDING]});
        row += count;
    }
}

// ---- The operators ----

// A builtin's results are all on one device, and the second of these must stay on the CPU.
static void require_cpu(const Tensor *x) {
    if (device_of(x) != TENON_CPU)
        unsupported("sequences are packed and padded only on the CPU");
}

static Value lower_pack(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *lengths = operand(c, "lengths");
    bool batch_first = bool_argument(b, c, "batch_first");
    if (!count_of(x))
        invalid("an empty tensor cannot be packed");
    if (rank_of(x) < 2)
        fail(TENON_ERROR_INDEX, "the input needs dimensions for its steps and for its samples");
    require_counts(b, "lengths", lengths);
    if (count_of(lengths) != sizes_of(x)[!batch_first])
        invalid("there are %" PRId64 " lengths for %" PRId64 " sequences", count_of(lengths),
                sizes_of(x)[!batch_first]);
    require_cpu(x);
    Builtin pack = {run_pack, .settings = {batch_first}, .result_count = 2};
    return use_builtin(b, c, pack, SIZED_BY_LENGTHS);
}

static Value lower_unpack(Builder *b, const Call *c) {
    Tensor *data = operand(c, "data");
    Tensor *sizes = operand(c, "batch_sizes");
    require_counts(b, "batch_sizes", sizes);
    if (!rank_of(data) || rank_of(data) == MAX_RANK)
        invalid("the data must have from 1 to %d dimensions", MAX_RANK - 1);
    int64_t total = int_argument(b, c, "total_length");
    if (total > 0 && total < count_of(sizes))
        invalid("total_length is %" PRId64 ", but the longest sequence has %" PRId64 " steps",
                total, count_of(sizes));
    require_cpu(data);
    Tensor *padding = checked_cast(b, operand(c, "padding_value"), data->dtype);
    Scalar element = decide(b, padding->storage->version);
    Builtin unpack = {run_unpack,
                      .settings = {bool_argument(b, c, "batch_first"), element.i64, total},
                      .result_count = 2};
    return use_builtin(b, c, unpack, SIZED_BY_LENGTHS);
}

// From a list of sequences to a padded batch. Their lengths are sizes, so this needs no builtin.
static Tensor *lower_pad_sequences(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "sequences");
    const char *side = string_argument(c, "padding_side");
    bool pads_left = !strcmp(side, "left");
    if (!items.count)
        invalid("the list of sequences is empty");
    if (!pads_left && strcmp(side, "right") != 0)
        invalid("padding_side must be 'left' or 'right', but is '%s'", side);
    int64_t steps = 0;
    EACH (const Value, item, items) {
        if (!rank_of(item->tensor))
            invalid("a sequence has no dimensions");
        steps = max_int(steps, sizes_of(item->tensor)[0]);
    }
    Tensor *first = items.items[0].tensor;
    int batch_dim = !bool_argument(b, c, "batch_first");
    Tensor *padding = checked_cast(b, operand(c, "padding_value"), first->dtype);
    Tensor **pieces = NEW(b->arena, Tensor *, items.count);
    for (int i = 0; i < items.count; i++) {
        Tensor *x = cast(b, items.items[i].tensor, first->dtype);
        int64_t amounts[2][MAX_RANK] = {0};
        amounts[!pads_left][0] = steps - sizes_of(x)[0];
        if (rank_of(x) != rank_of(first))
            unsupported("the sequences have different numbers of dimensions");
        Tensor *place = zeros(b, first, resized(first, 0, sizes_of(x)[0]));
        if (!broadcasts_to(b, x, place))
            invalid("a sequence of sizes %s does not fit the first, of sizes %s", shape_text(b, x),
                    shape_text(b, first));
        x = expand(b, x, *layout_of(place));
        pieces[i] = unsqueeze(b, pad(b, x, amounts[0], amounts[1], padding), batch_dim);
    }
    return join_row_major(b, pieces, items.count, batch_dim);
}

// clang-format off
const Operator PACKED_SEQUENCE_OPERATORS[] = {
    {"_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first)", PLAIN, MANY, .lower_value = lower_pack},
    {"_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, int total_length)", PLAIN, MANY, .lower_value = lower_unpack},
    {"pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0.0, str padding_side='right')", .lower = lower_pad_sequences},
    {0},
};
// clang-format on
