// .npz files, with changes to their entries.
#include "mutate.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    try_tensors(data, size);
    return 0;
}

static Bytes mutate_array(Arena *arena, Bytes old) {
    return mutate_entry(arena, old, ".npy", mutate_text);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return mutate_with(mutate_array, data, size, most, seed);
}
