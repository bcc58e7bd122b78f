// safetensors files, with changes to the JSON of their headers.
#include "mutate.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    try_tensors(data, size);
    return 0;
}

// Changes the header, and corrects its length.
static Bytes mutate_header(Arena *arena, Bytes old) {
    uint64_t length = 0;
    if (old.length >= sizeof length)
        memcpy(&length, old.data, sizeof length);
    if (!length || length > old.length - sizeof length)
        return mutate_bytes(arena, old);
    size_t end = sizeof length + length;
    Bytes header = mutate_json(arena, (Bytes){old.data + sizeof length, length});
    Text new = {.arena = arena};
    text_append(&new, &(uint64_t){header.length}, sizeof length);
    text_append(&new, header.data, header.length);
    text_append(&new, old.data + end, old.length - end);
    return text_bytes(&new);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return mutate_with(mutate_header, data, size, most, seed);
}
