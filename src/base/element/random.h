// Random numbers that are a pure function of a counter and a key, so that any element can be
// computed alone, by any thread, as often as it is needed.
//
// The function is Threefry-2x32 with 13 rounds (Salmon, Moraes, Dror and Shaw, 2011). It needs only
// 32-bit additions, rotations and exclusive ors, which every vector unit has.
#pragma once

#include <stdint.h>

enum { THREEFRY_ROUNDS = 13, ROUNDS_BETWEEN_KEYS = 4, THREEFRY_PARITY = 0x1BD11BDA };

static inline int threefry_rotation(int round) {
    return (int[]){13, 15, 26, 6, 17, 29, 16, 24}[round % 8];
}

// The low half of each number is its first word.
uint64_t threefry(uint64_t counter, uint64_t key);
