// .npy files. What loads must also be saved, and load again as the same array.
#include "mutate.h"

#include "base/datum/datum.h"

#include <string.h>

static void require_equal(const TensorObject *a, const TensorObject *b) {
    const Layout *layout = &a->layout;
    size_t size = (size_t)dtype_size(a->dtype);
    require(a->dtype == b->dtype && layout->rank == b->layout.rank &&
                !memcmp(layout->sizes, b->layout.sizes, (size_t)layout->rank * sizeof(int64_t)),
            "the same dtype and sizes after saving");
    for (int64_t i = 0; i < layout_count(layout); i++)
        require(!memcmp(a->data + (size_t)layout_offset(layout, i) * size,
                        b->data + (size_t)layout_offset(&b->layout, i) * size, size),
                "the same elements after saving");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Datum loaded = {0}, again = {0};
    const char *path = file_of(data, size);
    Status status = tenon_value_load_npy(&loaded, path);
    if (status != TENON_OK) {
        require_refusal(status, path);
        return 0;
    }
    require(tenon_value_save_npy(&loaded, path) == TENON_OK, "to save an array");
    require(tenon_value_load_npy(&again, path) == TENON_OK, "to load what was saved");
    require_equal(loaded.tensor, again.tensor);
    tenon_value_set_none(&loaded);
    tenon_value_set_none(&again);
    return 0;
}

// Changes the header of a version 1 file, and corrects its length.
static Bytes mutate_header(Arena *arena, Bytes old) {
    enum { LENGTH_AT = 8, HEADER_AT = 10 };
    uint16_t length = 0;
    if (old.length >= HEADER_AT)
        memcpy(&length, old.data + LENGTH_AT, sizeof length);
    size_t end = HEADER_AT + (size_t)length;
    if (end > old.length)
        return mutate_bytes(arena, old);
    Bytes header = mutate_text(arena, (Bytes){old.data + HEADER_AT, length});
    Text new = {.arena = arena};
    text_append(&new, old.data, LENGTH_AT);
    text_append(&new, &(uint16_t){(uint16_t)header.length}, sizeof length);
    text_append(&new, header.data, header.length);
    text_append(&new, old.data + end, old.length - end);
    return text_bytes(&new);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return mutate_with(mutate_header, data, size, most, seed);
}
