// Each kind of substitute is a recipe, and a function that follows it.
#include "run/link/substitutes.h"

#include "os/pages.h"

#ifdef TENON_MODEL_FILES
#include <libdeflate.h>
#endif

// ---- Packed weights ----

// The packer's layout follows it.
typedef struct Unpacking {
    void (*unpack)(Bytes layout, const void *packed, void *buffer);
    const void *packed;
    size_t bytes; // that unpacking writes
    WeightPiece piece;
} Unpacking;

static void unpack(Bytes recipe, void *buffer) {
    const Unpacking *u = (const Unpacking *)recipe.data;
    u->unpack((Bytes){(const char *)(u + 1), recipe.length - sizeof *u}, u->packed, buffer);
}

static Status restore_in_place(Bytes recipe, char *start, size_t length) {
    (void)length;
    unpack(recipe, start);
    return TENON_OK;
}

static Status restore_piece(Bytes recipe, char *start, size_t length) {
    (void)length;
    const Unpacking *u = (const Unpacking *)recipe.data;
    const Layout *layout = &u->piece.layout;
    char *all = pages_map(u->bytes);
    if (!all)
        return set_out_of_memory(u->bytes);
    unpack(recipe, all);
    TensorObject to = {.dtype = u->piece.dtype, .layout = *layout};
    TensorObject from = {.data = all + u->piece.at,
                         .dtype = to.dtype,
                         .layout = layout_row_major(layout->rank, layout->sizes)};
    to.data = start;
    tensor_copy_elements(&to, &from);
    pages_unmap(all, u->bytes);
    return TENON_OK;
}

static Bytes recipe_of(Arena *arena, const Packed *packed, WeightPiece piece) {
    const Packer *packer = packed->packer;
    Unpacking u = {packer->unpack, packed->constant->data, packer->covered_bytes, piece};
    Text recipe = {.arena = arena};
    text_append(&recipe, &u, sizeof u);
    text_append(&recipe, packer->layout.data, packer->layout.length);
    return text_bytes(&recipe);
}

void substitute_packed(Arena *scratch, Originals *o, const Packed *packed, const char *weight) {
    Bytes recipe = recipe_of(scratch, packed, (WeightPiece){0});
    originals_replace(o, (Bytes){weight, packed->packer->covered_bytes},
                      &(Substitute){restore_in_place, recipe, packed->needs});
}

void substitute_piece(Arena *scratch, Originals *o, const Packed *packed, WeightPiece piece) {
    originals_replace(
        o, (Bytes){piece.first, span_bytes(piece.dtype, &piece.layout)},
        &(Substitute){restore_piece, recipe_of(scratch, packed, piece), packed->needs});
}

// ---- Text ----

#ifdef TENON_MODEL_FILES

// Less than this is not worth the time. A graph's JSON shrinks twentyfold at the fastest level.
enum { SHORTEST_TEXT = 256 << 10, LEAST_SHRINKING = 4, FASTEST_LEVEL = 1 };

static Status inflate(Bytes recipe, char *start, size_t length) {
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    if (!inflater)
        return set_out_of_memory(length);
    libdeflate_deflate_decompress(inflater, recipe.data, recipe.length, start, length, NULL);
    libdeflate_free_decompressor(inflater);
    return TENON_OK;
}

typedef struct Deflating {
    Originals *o;
    Bytes text;
    Arena arena;
} Deflating;

static void deflate(void *context) {
    Deflating *d = context;
    size_t room = d->text.length / LEAST_SHRINKING;
    char *deflated = arena_alloc(&d->arena, room);
    struct libdeflate_compressor *deflater = libdeflate_alloc_compressor(FASTEST_LEVEL);
    if (!deflater)
        fail_out_of_memory(room);
    size_t length =
        libdeflate_deflate_compress(deflater, d->text.data, d->text.length, deflated, room);
    libdeflate_free_compressor(deflater);
    if (length)
        originals_replace(d->o, d->text, &(Substitute){inflate, .recipe = {deflated, length}});
}

void substitute_deflated(Originals *o, Bytes text) {
    if (text.length < SHORTEST_TEXT || !originals_can_replace(o, text))
        return;
    Deflating d = {o, .text = text};
    Status status = attempt(deflate, &d);
    arena_free(&d.arena);
    must(status);
}

#else
// Only a .pt2 file has such text, and this build cannot read one.
void substitute_deflated(Originals *o, Bytes text) {
    (void)o, (void)text;
}
#endif
