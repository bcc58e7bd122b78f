// An algorithm may rely on its matrices' alignment, which only a launch knows. So one is chosen
// beforehand for aligned matrices, and another for any.
#include "target/cuda/blas.h"

#include "base/cache.h"
#include "target/cuda/libraries.h"

#include <pthread.h>

enum { A, B, C, MATRICES, ALIGNED_BYTES = 16, IDLE_BYTES = 256 << 10 };

struct Multiplier {
    void *library; // cuBLASLt's handle for the device
    void *description;
    void *layouts[MATRICES];
    void *preference;
    BlasAlgorithm algorithms[2]; // by whether the matrices are aligned
    bool is_double;
};

static void destroy(void *value) {
    Multiplier *m = value;
    if (m->description)
        cuda.cublasLtMatmulDescDestroy(m->description);
    for (int i = 0; i < MATRICES; i++)
        if (m->layouts[i])
            cuda.cublasLtMatrixLayoutDestroy(m->layouts[i]);
    if (m->preference)
        cuda.cublasLtMatmulPreferenceDestroy(m->preference);
}

static Cache multipliers = {sizeof(Multiplier), destroy, .idle_limit = IDLE_BYTES};

static void check(int result, const char *doing) {
    if (result)
        fail(result == BLAS_OUT_OF_MEMORY ? TENON_ERROR_MEMORY : TENON_ERROR_UNSUPPORTED,
             "cuBLASLt could not %s (status %d)", doing, result);
}

static void *library_for(const Gpu *gpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *handles[MAX_CUDA_DEVICES];
    void *made = NULL;
    must(blas_open());
    pthread_mutex_lock(&lock);
    int result = handles[gpu->index] ? 0 : cuda.cublasLtCreate(&made);
    handles[gpu->index] = made && !result ? made : handles[gpu->index];
    made = handles[gpu->index];
    pthread_mutex_unlock(&lock);
    check(result, "start");
    return made;
}

static int type_of(int64_t dtype) {
    return dtype == TENON_FLOAT16    ? BLAS_FLOAT16
           : dtype == TENON_BFLOAT16 ? BLAS_BFLOAT16
           : dtype == TENON_FLOAT64  ? BLAS_FLOAT64
                                     : BLAS_FLOAT32;
}

static void lay_out(void **layout, Matrix matrix, int64_t rows, int64_t columns, int64_t batches) {
    const char *doing = "describe a matrix";
    check(cuda.cublasLtMatrixLayoutCreate(
              layout, type_of(matrix.dtype), (uint64_t)(matrix.is_transposed ? columns : rows),
              (uint64_t)(matrix.is_transposed ? rows : columns), matrix.leading),
          doing);
    if (batches == 1)
        return;
    check(cuda.cublasLtMatrixLayoutSetAttribute(*layout, BLAS_BATCH_COUNT,
                                                &(int32_t){(int32_t)batches}, sizeof(int32_t)),
          doing);
    check(cuda.cublasLtMatrixLayoutSetAttribute(*layout, BLAS_BATCH_STRIDE, &matrix.batch_stride,
                                                sizeof(int64_t)),
          doing);
}

static void describe(Multiplier *m, const Gemm *g) {
    const char *doing = "describe a product";
    m->is_double = g->a.dtype == TENON_FLOAT64;
    check(cuda.cublasLtMatmulDescCreate(&m->description,
                                        m->is_double ? BLAS_COMPUTE_FLOAT64 : BLAS_COMPUTE_FLOAT32,
                                        m->is_double ? BLAS_FLOAT64 : BLAS_FLOAT32),
          doing);
    for (int i = A; i <= B; i++) {
        int32_t form = (i == A ? g->a : g->b).is_transposed ? BLAS_TRANSPOSED : BLAS_AS_IT_IS;
        check(cuda.cublasLtMatmulDescSetAttribute(
                  m->description, i == A ? BLAS_TRANSPOSE_A : BLAS_TRANSPOSE_B, &form, sizeof form),
              doing);
    }
    lay_out(&m->layouts[A], g->a, g->m, g->k, g->batches);
    lay_out(&m->layouts[B], g->b, g->k, g->n, g->batches);
    lay_out(&m->layouts[C], g->c, g->m, g->n, g->batches);
}

static void prefer(const Multiplier *m, int attribute, const void *value, size_t bytes) {
    check(cuda.cublasLtMatmulPreferenceSetAttribute(m->preference, attribute, value, bytes),
          "take a preference");
}

static BlasAlgorithm choose_algorithm(const Multiplier *m, const Gemm *g, bool is_aligned) {
    static const int ATTRIBUTES[] = {BLAS_ALIGNMENT_A, BLAS_ALIGNMENT_B, BLAS_ALIGNMENT_C,
                                     BLAS_ALIGNMENT_D};
    for (int i = 0; i < COUNT_OF(ATTRIBUTES); i++) {
        uint32_t bytes =
            is_aligned ? ALIGNED_BYTES : dtype_size((DType)(i < C ? g->a : g->c).dtype);
        prefer(m, ATTRIBUTES[i], &bytes, sizeof bytes);
    }
    BlasHeuristic best = {0};
    int count = 0;
    check(cuda.cublasLtMatmulAlgoGetHeuristic(m->library, m->description, m->layouts[A],
                                              m->layouts[B], m->layouts[C], m->layouts[C],
                                              m->preference, 1, &best, &count),
          "choose an algorithm");
    if (!count || best.state)
        fail(TENON_ERROR_UNSUPPORTED, "cuBLASLt has no algorithm for a product");
    return best.algorithm;
}

void multiplier_find(const Gpu *gpu, const Gemm *gemm, Multiplier **held) {
    struct {
        int64_t device;
        Gemm gemm;
    } key = {gpu->index, *gemm};
    Bytes bytes = {(const char *)&key, sizeof key};
    *held = cache_find(&multipliers, bytes);
    if (*held)
        return;
    Multiplier *m = *held = cache_create(&multipliers, bytes);
    m->library = library_for(gpu);
    describe(m, gemm);
    check(cuda.cublasLtMatmulPreferenceCreate(&m->preference), "take a preference");
    prefer(m, BLAS_WORKSPACE_BYTES, &(uint64_t){BLAS_SCRATCH_BYTES}, sizeof(uint64_t));
    // Parts of a sum are added up afterwards, in a fixed order and at full precision.
    prefer(m, BLAS_REDUCTIONS, &(uint32_t){BLAS_REDUCE_IN_COMPUTE_TYPE}, sizeof(uint32_t));
    m->algorithms[false] = choose_algorithm(m, gemm, false);
    m->algorithms[true] = choose_algorithm(m, gemm, true);
    cache_publish(m, sizeof *m);
}

Status multiplier_run(const Multiplier *m, const void *a, const void *b, void *c, void *scratch,
                      void *stream) {
    bool is_aligned = ((uintptr_t)a | (uintptr_t)b | (uintptr_t)c) % ALIGNED_BYTES == 0;
    Scalar one = m->is_double ? (Scalar){.f64 = 1} : (Scalar){.f32 = 1};
    Scalar zero = {0};
    int result =
        cuda.cublasLtMatmul(m->library, m->description, &one, a, m->layouts[A], b, m->layouts[B],
                            &zero, c, m->layouts[C], c, m->layouts[C], &m->algorithms[is_aligned],
                            scratch, BLAS_SCRATCH_BYTES, stream);
    return !result
               ? TENON_OK
               : set_error(result == BLAS_OUT_OF_MEMORY ? TENON_ERROR_MEMORY : TENON_ERROR_DEVICE,
                           "cuBLASLt could not multiply two matrices (status %d)", result);
}

void multipliers_trim(void) {
    cache_trim(&multipliers);
}
