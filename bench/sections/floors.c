// What one core can do at best, for the benchmark to compare with. native.py builds it for
// the CPU that it runs on.

#include <stdint.h>
#include <string.h>

// There must be enough chains to hide an FMA's latency on every unit, and a register for each.
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static float sum_of(const Vector *vectors, int count) {
    Vector sums = {0};
    for (int i = 0; i < count; i++)
        sums += vectors[i];
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

// Does `operations` multiplications and additions in all, from registers. The compiler can drop
// none: it does not know `factor`, each chain starts elsewhere, and every lane reaches the result.
float multiply_and_add(int64_t operations, float factor) {
    Vector factors = (Vector){0} + factor;
    Vector chains[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++)
        chains[chain] = factors + (float)chain;

    for (int64_t steps = operations / 2 / LANES / CHAINS; steps > 0; steps--) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++)
            chains[chain] = chains[chain] * factors + factors;
    }
    return sum_of(chains, CHAINS);
}

// The rest repeat their work, because a call from Python takes longer than the shortest of them.

// Reads an aligned array in several streams, which keeps more loads in flight than one would.
float read_often(const Vector *vectors, int64_t bytes, int64_t times) {
    enum { STREAMS = 8 };
    int64_t length = bytes / (int64_t)sizeof(Vector) / STREAMS;
    Vector sums[STREAMS] = {0};
    while (times--)
        for (int64_t i = 0; i < length; i++)
            for (int stream = 0; stream < STREAMS; stream++)
                sums[stream] += vectors[stream * length + i];
    return sum_of(sums, STREAMS);
}

void copy_often(void *to, const void *from, int64_t bytes, int64_t times) {
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    while (times--)
        copy(to, from, (size_t)bytes);
}

int call_often(int (*function)(void *), void *argument, int64_t times) {
    int status = 0;
    while (!status && times--)
        status = function(argument);
    return status;
}
