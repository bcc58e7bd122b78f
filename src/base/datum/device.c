#include "base/datum/device.h"

#include "base/datum/layout.h"

#include <stdio.h>
#include <string.h>

enum {
    FEW_ROWS = 256,
    FEW_COLUMNS = 1 << 15,
    SHORTEST_ALONG_ROWS = 4096,
    SHORTEST_DOWN_COLUMNS = 64,
    FEWEST_PIECES = 8,
    MOST_PIECES = 1024,
    LEAST_WORK = 1 << 15 // less is not worth a second launch
};

int64_t gpu_piece_length(int64_t count, int64_t length, bool is_along_rows) {
    int64_t shortest = is_along_rows ? SHORTEST_ALONG_ROWS : SHORTEST_DOWN_COLUMNS;
    bool is_idle = count < (is_along_rows ? FEW_ROWS : FEW_COLUMNS) &&
                   length >= FEWEST_PIECES * shortest && count * length >= LEAST_WORK;
    return is_idle ? max_int(length / MOST_PIECES, shortest) : 0;
}

const char *device_name(Arena *arena, Device device) {
    return device == TENON_CPU ? "cpu" : arena_print(arena, "cuda:%d", cuda_index(device));
}

Device device_named(const char *name) {
    for (int index = 0; !strncmp(name, "cuda", strlen("cuda")) && index < MAX_CUDA_DEVICES;
         index++) {
        char own[16];
        snprintf(own, sizeof own, "cuda:%d", index);
        if (!strcmp(name, own))
            return TENON_CUDA(index);
    }
    return !strcmp(name, "cpu") || !strcmp(name, "cpu:0") ? TENON_CPU : NONE;
}
