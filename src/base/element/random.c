// Threefry on one counter. kernel/maths/random.c has the same steps as Kernel IR.
#include "base/element/random.h"

uint64_t threefry(uint64_t counter, uint64_t key) {
    uint32_t keys[] = {(uint32_t)key, (uint32_t)(key >> 32),
                       (uint32_t)(key ^ key >> 32) ^ THREEFRY_PARITY};
    uint32_t a = (uint32_t)counter + keys[0];
    uint32_t b = (uint32_t)(counter >> 32) + keys[1];
    for (int round = 0; round < THREEFRY_ROUNDS; round++) {
        a += b;
        b = (b << threefry_rotation(round) | b >> (32 - threefry_rotation(round))) ^ a;
        if ((round + 1) % ROUNDS_BETWEEN_KEYS)
            continue;
        uint32_t turn = (uint32_t)(round + 1) / ROUNDS_BETWEEN_KEYS;
        a += keys[turn % 3];
        b += keys[(turn + 1) % 3] + turn;
    }
    return (uint64_t)b << 32 | a;
}
