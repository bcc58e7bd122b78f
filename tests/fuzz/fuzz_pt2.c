// .pt2 files, with changes to the JSON of their graphs and of their weights, and to the pickles of
// quantised weights and of older files.
#include "mutate.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    try_model(data, size);
    return 0;
}

static Bytes mutate_pickle(Arena *arena, Bytes old) {
    return mutate_entry(arena, old, ".pkl", mutate_bytes);
}

// Export saves quantised weights first, each as a zip file of its own. PyTorch 2.8 and older save
// all the weights as two such files.
static Bytes mutate_program(Arena *arena, Bytes old) {
    enum { PICKLE_ONE_IN = 4 };
    if (!random_below(PICKLE_ONE_IN))
        return mutate_entry(arena, old, random_below(2) ? "weight_0" : ".pt", mutate_pickle);
    return mutate_entry(arena, old, ".json", mutate_json);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return mutate_with(mutate_program, data, size, most, seed);
}
