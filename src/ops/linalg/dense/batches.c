// Makes the results of a batch, walks over its matrices, and reports the first that fails.
#include "ops/linalg/dense/batches.h"

#include "base/parallel.h"
#include "os/cpus.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

// ---- Results ----

Batch batch_of(const BuiltinCall *call) {
    const TensorObject *a = call->operands[0]->tensor;
    int rank = a->layout.rank - 2;
    return (Batch){call, layout_row_major(rank, a->layout.sizes), a->dtype, a->layout.sizes[rank],
                   .columns = a->layout.sizes[rank + 1]};
}

int64_t columns_of_operand(const BuiltinCall *call, int index, int64_t otherwise) {
    const Datum *x = call->operands[index];
    return x->kind == TENON_KIND_TENSOR ? x->tensor->layout.sizes[x->tensor->layout.rank - 1]
                                        : otherwise;
}

Layout matrices_layout(Layout batch, int64_t rows, int64_t columns, MatrixOrder order) {
    add_dimension(&batch, rows, 0);
    add_dimension(&batch, columns, 0);
    batch = checked_layout(batch.rank, batch.sizes);
    return order == BY_ROWS ? batch : layout_with_innermost(&batch, batch.rank - 2);
}

void add_matrices(Batch *batch, int index, int64_t rows, int64_t columns, MatrixOrder order) {
    Layout layout = matrices_layout(batch->sizes, rows, columns, order);
    builtin_result(batch->call, index, batch->dtype, &layout);
}

void add_vectors(Batch *batch, int index, DType dtype, int64_t length) {
    Layout layout = batch->sizes;
    add_dimension(&layout, length, 0);
    layout = checked_layout(layout.rank, layout.sizes);
    builtin_result(batch->call, index, dtype, &layout);
}

const TensorObject *add_numbers(Batch *batch, int index, DType dtype) {
    return builtin_result(batch->call, index, dtype, &batch->sizes);
}

void spoil_results(const Job *job) {
    for (int r = 0; r < BUILTIN_RESULTS; r++) {
        Sheet s = job->results[r];
        Scalar spoilt = scalar_from_double(s.dtype, s.rows && dtype_is_float(s.dtype) ? NAN : 0);
        for (int64_t i = 0; i < s.rows * s.columns; i++)
            scalar_store(s.dtype, s.data,
                         i / s.columns * s.row_stride + i % s.columns * s.column_stride, spoilt);
    }
}

// ---- Failures ----

static _Noreturn void report(Failure failure, int info, bool is_batched, int64_t place) {
    char matrix[64] = "the matrix";
    if (is_batched)
        snprintf(matrix, sizeof matrix, "matrix %" PRId64 " of the batch", place);
    const Status status = TENON_ERROR_MATRIX;
    if (info == NOT_FINITE)
        fail(status, "the algorithm failed to converge: %s has non-finite values", matrix);
    switch (failure) {
    case SINGULAR: fail(status, "%s is singular: diagonal element %d is zero", matrix, info);
    case NOT_POSITIVE_DEFINITE:
        fail(status, "%s is not positive-definite: its leading minor of order %d is not", matrix,
             info);
    case NOT_OF_FULL_RANK: fail(status, "%s does not have full rank", matrix);
    case NO_CONVERGENCE: fail(status, "the algorithm failed to converge for %s", matrix);
    case ZERO_PIVOT: invalid("%s is singular: U[%d,%d] is zero", matrix, info, info);
    case BAD_PIVOT:
        invalid("pivot %d of %s must be from 1 to its number of rows, as lu_factor gives it", info,
                matrix);
    case IGNORE_FAILURE: break;
    }
    fail(status, "the operation failed on %s, with code %d", matrix, info);
}

static void run_check(const BuiltinCall *call) {
    const TensorObject *info = call->operands[0]->tensor;
    Layout layout = layout_coalesce(&info->layout);
    int64_t count = layout_count(&layout);
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = layout.rank == 1 ? i * layout.strides[0] : layout_offset(&layout, i);
        int32_t code = ((const int32_t *)info->data)[offset];
        if (code)
            report((Failure)call->settings[SETTING_FAILURE], code, info->layout.rank, i);
    }
}

void check_info(Builder *b, Tensor *info, Failure failure) {
    Builtin check = {run_check, .settings = {failure}};
    CALL_BUILTIN(b, check, "it checks a factorisation", tensor_value(info));
}

// ---- The walk ----

enum { JOB_TENSORS = JOB_OPERANDS + BUILTIN_RESULTS };

// Where one tensor's sheets are.
typedef struct Stack {
    char *data;
    int64_t element_bytes;
    Layout places;
    int index; // among the job's operands, and then its results
} Stack;

typedef struct Walk {
    const Batch *batch;
    int (*method)(const Job *job);
    Job job; // but for its addresses
    Stack stacks[JOB_TENSORS];
    int stack_count;
    // The least of each failure's place, in the high half, with its `info`; or INT64_MAX.
    _Atomic int64_t *failure;
} Walk;

static Sheet *sheet_of(Job *job, int index) {
    return index < JOB_OPERANDS ? &job->operands[index] : &job->results[index - JOB_OPERANDS];
}

static void add_stack(Walk *walk, int index, const Datum *datum) {
    if (!datum || datum->kind != TENON_KIND_TENSOR)
        return;
    const TensorObject *x = datum->tensor;
    Layout layout = x->layout;
    int last = layout.rank - 1;
    int own = layout.rank - walk->batch->sizes.rank;
    *sheet_of(&walk->job, index) = (Sheet){x->data,
                                           x->dtype,
                                           own > 1 ? layout.sizes[last - 1] : 1,
                                           own ? layout.sizes[last] : 1,
                                           own > 1 ? layout.strides[last - 1] : 0,
                                           own ? layout.strides[last] : 0};
    if (!layout_count(&layout))
        return;
    layout.rank -= own;
    walk->stacks[walk->stack_count++] =
        (Stack){x->data, (int64_t)dtype_size(x->dtype), layout_coalesce(&layout), index};
}

static void note_failure(_Atomic int64_t *first, int64_t place, int info) {
    int64_t failure = min_int(place, INT32_MAX - 1) << 32 | info;
    int64_t known = atomic_load(first);
    while (failure < known && !atomic_compare_exchange_weak(first, &known, failure))
        continue;
}

static void run_jobs(int64_t first, int64_t last, char *scratch, const void *context) {
    const Walk *walk = context;
    Job job = walk->job;
    for (Lines *m = job.spaces; m < job.spaces + JOB_SPACES; m++) {
        m->data = (double *)scratch;
        scratch += (size_t)(m->count * m->stride) * sizeof(double);
    }
    for (int64_t i = first; i < last; i++) {
        for (const Stack *s = walk->stacks; s < walk->stacks + walk->stack_count; s++) {
            const Layout *places = &s->places;
            int64_t offset = places->rank == 1 ? i * places->strides[0] : layout_offset(places, i);
            sheet_of(&job, s->index)->data = s->data + offset * s->element_bytes;
        }
        int info = walk->method(&job);
        if (walk->batch->info)
            ((int32_t *)walk->batch->info->data)[i] = info;
        if (info)
            note_failure(walk->failure, i, info);
    }
}

// Lines that are a large power of two apart would compete for the same few sets of the cache.
static int64_t stride_for(int64_t length) {
    enum { CLASHING = 64 };
    int64_t stride = round_up(length, LANES);
    return stride % CLASHING ? stride : stride + LANES;
}

void run_batch(const Batch *batch, Method method) {
    enum { JOB_CYCLES = 200 };
    const BuiltinCall *call = batch->call;
    int64_t count = layout_count(&batch->sizes);
    if (!count)
        return;
    _Atomic int64_t failure = INT64_MAX;
    Walk walk = {batch, method.plain, {.settings = call->settings}, .failure = &failure};
#if defined(__x86_64__)
    if (cpu_has_avx2_and_fma())
        walk.method = method.with_avx2;
#endif
    for (int i = 0; i < JOB_OPERANDS; i++)
        add_stack(&walk, i, call->operands[i]);
    for (int i = 0; i < BUILTIN_RESULTS; i++)
        add_stack(&walk, JOB_OPERANDS + i, call->results[i]);
    if (!walk.stack_count)
        return;
    int64_t elements = 1;
    for (int i = 0; i < JOB_SPACES; i++) {
        Lines *m = &walk.job.spaces[i];
        *m = batch->spaces[i];
        m->stride = stride_for(m->length);
        elements += m->count * m->stride;
    }
    double cycles = JOB_CYCLES + (double)elements * (double)min_int(batch->rows, batch->columns);
    must(share_tasks(&(Tasks){run_jobs, &walk, count, cycles, (size_t)elements * sizeof(double)}));
    Failure meaning = (Failure)call->settings[SETTING_FAILURE];
    if (failure != INT64_MAX && meaning != IGNORE_FAILURE)
        report(meaning, (int)(failure & INT32_MAX), batch->sizes.rank, failure >> 32);
}

// ---- Calling ----

// Beyond these sizes LAPACK's blocked algorithms catch up, and can share one matrix among threads.
static bool is_large(Tensor *const operands[JOB_OPERANDS]) {
    enum { LONGEST_SIDE = 64, MOST_ELEMENTS = 1 << 14 };
    const Tensor *a = operands[0];
    bool is_beyond = max_int(size_from_end(a, 1), size_from_end(a, 2)) > LONGEST_SIDE;
    for (int i = 1; i < JOB_OPERANDS; i++)
        if (operands[i] && rank_of(operands[i]) == rank_of(a))
            is_beyond |=
                size_from_end(operands[i], 1) * size_from_end(operands[i], 2) > MOST_ELEMENTS;
    return is_beyond;
}

void call_on_batch(Builder *b, Builtin builtin, Tensor *const operands[JOB_OPERANDS],
                   Tensor **results[]) {
    if (b->has_host && is_large(operands))
        unsupported("matrices of this size are the host's, where there is one");
    Value values[JOB_OPERANDS] = {0};
    for (int i = 0; i < JOB_OPERANDS; i++)
        if (operands[i]) {
            require_own_device(b, operands[i]);
            values[i] = tensor_value(operands[i]);
        }
    Values given = call_builtin(b, builtin, "linear algebra is not fused", JOB_OPERANDS, values);
    for (int i = 0; i < builtin.result_count; i++)
        *results[i] = given.items[i].kind == TENON_KIND_TENSOR ? given.items[i].tensor : NULL;
}
