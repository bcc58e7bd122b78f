// Runs a *method*, which handles one matrix, on each matrix of a batch. Threads share the batch.
#pragma once

#include "ops/builtin/builtin.h"
#include "ops/linalg/dense/dense.h"
#include "ops/linalg/dense/lines.h"

enum { JOB_OPERANDS = 3, JOB_SPACES = 6 };

// What one tensor has at one place of the batch. A vector is one row, and a number one element. A
// tensor that is None has no rows.
typedef struct Sheet {
    char *data;
    DType dtype;
    int64_t rows;
    int64_t columns;
    int64_t row_stride;
    int64_t column_stride;
} Sheet;

typedef struct Job {
    Sheet operands[JOB_OPERANDS];
    Sheet results[BUILTIN_RESULTS];
    Lines spaces[JOB_SPACES]; // to work in; they hold anything at first
    const int64_t *settings;
} Job;

// The `info` of a method that refuses a matrix because it is not finite.
enum { NOT_FINITE = INT32_MAX };

// Each function gives LAPACK's `info`, which is 0 for success. The two are compiled from the same
// source, and give the same bits.
typedef struct Method {
    int (*plain)(const Job *job);
    int (*with_avx2)(const Job *job);
} Method;

#if defined(__x86_64__)
#define DEFINE_METHOD(name, function)                                                              \
    __attribute__((flatten, target("avx2"))) static int function##_with_avx2(const Job *job) {     \
        return function(job);                                                                      \
    }                                                                                              \
    static const Method name = {function, function##_with_avx2}
#else
#define DEFINE_METHOD(name, function) static const Method name = {function, NULL}
#endif

// ---- Whole batches ----

// Every builtin's first setting is the Failure that a method's `info` stands for.
enum { SETTING_FAILURE, FIRST_OWN_SETTING };

typedef struct Batch {
    const BuiltinCall *call;
    Layout sizes; // all but the last two of the first operand's; every tensor starts with these
    DType dtype;  // of that operand
    int64_t rows; // likewise
    int64_t columns;
    const TensorObject *info; // or NULL
    Lines spaces[JOB_SPACES]; // only their counts and lengths
} Batch;

Batch batch_of(const BuiltinCall *call);
// Of another operand, or `otherwise` if that is None.
int64_t columns_of_operand(const BuiltinCall *call, int index, int64_t otherwise);
// Each of these makes a result.
void add_matrices(Batch *batch, int index, int64_t rows, int64_t columns, MatrixOrder order);
void add_vectors(Batch *batch, int index, DType dtype, int64_t length);
const TensorObject *add_numbers(Batch *batch, int index, DType dtype);
// Raises the error of the first matrix that fails, unless the setting is IGNORE_FAILURE.
void run_batch(const Batch *batch, Method method);

static inline Lines space(int64_t count, int64_t length) {
    return (Lines){.count = count, .length = length};
}

// Calls the builtin on tensors, of which the last two may be NULL. Results that it leaves as None
// become NULL.
void call_on_batch(Builder *b, Builtin builtin, Tensor *const operands[JOB_OPERANDS],
                   Tensor **results[]);

// ---- Between sheets and lines ----

static inline Sheet transposed(Sheet s) {
    return (Sheet){s.data, s.dtype, s.columns, s.rows, s.column_stride, s.row_stride};
}

static inline Sheet columns_between(Sheet s, int64_t first, int64_t end) {
    s.data += first * s.column_stride * (s.dtype == TENON_FLOAT32 ? 4 : 8);
    s.columns = end - first;
    return s;
}

typedef float Floats __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef double Doubles __attribute__((vector_size(sizeof(Vector)), aligned(8), may_alias));

INLINED double element_of(const char *data, bool is_float32, int64_t offset) {
    return is_float32 ? ((const float *)data)[offset] : ((const double *)data)[offset];
}

static inline double element_at_place(Sheet s, int64_t row, int64_t column) {
    return element_of(s.data, s.dtype == TENON_FLOAT32,
                      row * s.row_stride + column * s.column_stride);
}

// The element at this offset, and the next ones.
#define VECTOR_OF(data, is_float32, offset)                                                        \
    ((is_float32)                                                                                  \
         ? __builtin_convertvector(*(const Floats *)((const float *)(data) + (offset)), Vector)    \
         : (Vector) * (const Doubles *)((const double *)(data) + (offset)))

INLINED void load_as(Lines m, Sheet s, bool is_float32) {
    int64_t step = s.column_stride;
    for (int64_t i = 0; i < s.rows; i++) {
        double *line = line_at(m, i);
        int64_t at = 0;
        int64_t from = i * s.row_stride;
        for (; at + LANES <= s.columns; at += LANES, from += LANES * step)
            if (step == 1)
                VECTOR_AT(line, at) = VECTOR_OF(s.data, is_float32, from);
            else
                VECTOR_AT(line, at) = (Vector){element_of(s.data, is_float32, from),
                                               element_of(s.data, is_float32, from + step),
                                               element_of(s.data, is_float32, from + 2 * step),
                                               element_of(s.data, is_float32, from + 3 * step)};
        int64_t left = s.columns - at;
        if (left)
            VECTOR_AT(line, at) =
                (Vector){element_of(s.data, is_float32, from),
                         left > 1 ? element_of(s.data, is_float32, from + step) : 0,
                         left > 2 ? element_of(s.data, is_float32, from + 2 * step) : 0, 0};
    }
}

// Each row of the sheet becomes a line, of the same length.
static inline void load_rows(Lines m, Sheet s) {
    if (s.dtype == TENON_FLOAT32)
        load_as(m, s, true);
    else
        load_as(m, s, false);
}

INLINED void store_as(Sheet s, Lines m, bool is_float32) {
    int64_t whole = s.column_stride == 1 ? vector_start(s.columns) : 0;
    for (int64_t i = 0; i < s.rows; i++) {
        const double *line = line_at(m, i);
        int64_t at = 0;
        int64_t to = i * s.row_stride;
        for (; at < whole; at += LANES, to += LANES)
            if (is_float32)
                *(Floats *)((float *)s.data + to) =
                    __builtin_convertvector(VECTOR_AT(line, at), Floats);
            else
                *(Doubles *)((double *)s.data + to) = VECTOR_AT(line, at);
        for (; at < s.columns; at++, to += s.column_stride)
            if (is_float32)
                ((float *)s.data)[to] = (float)line[at];
            else
                ((double *)s.data)[to] = line[at];
    }
}

// Fills the sheet's rows from the starts of the first lines.
static inline void store_rows(Sheet s, Lines m) {
    if (s.dtype == TENON_FLOAT32)
        store_as(s, m, true);
    else
        store_as(s, m, false);
}

static inline void load_columns(Lines m, Sheet s) {
    load_rows(m, transposed(s));
}

static inline void store_columns(Sheet s, Lines m) {
    store_rows(transposed(s), m);
}

// Makes every element of the results NaN, for a matrix that has no answer.
void spoil_results(const Job *job);
