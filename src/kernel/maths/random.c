// OP_RANDOM in 32-bit integer instructions, step for step as in base/element/random.c.
#include "kernel/maths/builder.h"

#include "base/element/random.h"

static Ref word(Kernel *k, int64_t value) {
    return kernel_int(k, TENON_INT32, value);
}

// A right shift keeps the sign, so the mask takes that away again.
static Ref rotate(Kernel *k, Ref x, int bits) {
    Ref wrapped = kernel_binary(k, OP_AND, kernel_binary(k, OP_SHR, x, word(k, 32 - bits)),
                                word(k, ((int64_t)1 << bits) - 1));
    return kernel_binary(k, OP_OR, kernel_binary(k, OP_SHL, x, word(k, bits)), wrapped);
}

Ref maths_random(Kernel *k, Ref counter, Ref first_key, Ref second_key) {
    Ref both = kernel_binary(k, OP_XOR, first_key, second_key);
    Ref keys[] = {first_key, second_key, kernel_binary(k, OP_XOR, both, word(k, THREEFRY_PARITY))};
    Ref a = kernel_binary(k, OP_ADD, counter, keys[0]);
    Ref b = keys[1];
    for (int round = 0; round < THREEFRY_ROUNDS; round++) {
        a = kernel_binary(k, OP_ADD, a, b);
        b = kernel_binary(k, OP_XOR, rotate(k, b, threefry_rotation(round)), a);
        if ((round + 1) % ROUNDS_BETWEEN_KEYS)
            continue;
        int turn = (round + 1) / ROUNDS_BETWEEN_KEYS;
        a = kernel_binary(k, OP_ADD, a, keys[turn % 3]);
        b = kernel_binary(k, OP_ADD, b,
                          kernel_binary(k, OP_ADD, keys[(turn + 1) % 3], word(k, turn)));
    }
    return b;
}
