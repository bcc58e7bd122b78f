// The most float32 arithmetic that one core can do: independent multiply-adds on its widest
// vectors, with nothing read from memory. product.py builds this for the host.

#include <stdint.h>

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

// Does `operations` multiplications and additions in all. The compiler can drop none: it does not
// know `factor`, each chain starts elsewhere, and every lane reaches the result.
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

    Vector sums = {0};
    for (int chain = 0; chain < CHAINS; chain++)
        sums += chains[chain];
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}
