// An arena is a list of chunks from malloc. Allocating takes the next bytes of the newest chunk.
#include "base/arena.h"

#include "base/status.h"
#include "os/pages.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#ifdef TENON_SANITIZE_ADDRESSES
// AddressSanitizer sees only whole chunks, unless it is told what has been handed out. A gap after
// each allocation then shows it an overrun into the next.
#include <sanitizer/asan_interface.h>
enum { GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
enum { GAP = 0 };
#endif

// Chunks double between these sizes: a small plan stays small, and a large graph mallocs rarely.
enum { SMALLEST_CHUNK = 2048, LARGEST_CHUNK = 1 << 20 };
// An arena that has grown to this size goes on in chunks of as much, in huge pages. Faulting in
// small ones would take half the time of making a large model's plan.
enum { HUGE_CHUNK = 8 << 20 };

typedef struct Chunk {
    struct Chunk *previous;
    max_align_t data[];
} Chunk;

static void add_chunk(Arena *arena, size_t needed) {
    size_t bytes = arena->total < SMALLEST_CHUNK ? SMALLEST_CHUNK : arena->total;
    if (bytes > LARGEST_CHUNK)
        bytes = bytes < HUGE_CHUNK ? LARGEST_CHUNK : HUGE_CHUNK - sizeof(Chunk);
    if (bytes < needed)
        bytes = needed;
    Chunk *chunk = (arena->total < HUGE_CHUNK ? malloc : pages_allocate)(sizeof(Chunk) + bytes);
    if (!chunk)
        fail_out_of_memory(bytes);
    ASAN_POISON_MEMORY_REGION(chunk->data, bytes);
    chunk->previous = arena->chunks;
    *arena = (Arena){chunk, (char *)chunk->data, bytes, arena->total + bytes};
}

void *arena_alloc(Arena *arena, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2)
        fail_out_of_memory(bytes);
    size_t padded = (bytes + GAP + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (padded > arena->left || !arena->next)
        add_chunk(arena, padded);
    void *memory = arena->next;
    arena->next += padded;
    arena->left -= padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memset(memory, 0, bytes);
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
    void *copy = arena_alloc(arena, bytes);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_string(Arena *arena, const char *text, size_t length) {
    char *copy = arena_alloc(arena, length + 1);
    return length ? memcpy(copy, text, length) : copy;
}

void arena_free(Arena *arena) {
    for (Chunk *chunk = arena->chunks; chunk;) {
        Chunk *previous = chunk->previous;
        free(chunk);
        chunk = previous;
    }
    *arena = (Arena){0};
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity)
        return items;
    if (count > INT_MAX / 2)
        fail(TENON_ERROR_MEMORY, "out of memory: an array has more than %d items", count);
    int larger = count < 2 ? 4 : 2 * count;
    void *grown = arena_alloc(arena, (size_t)larger * item_bytes);
    *capacity = larger;
    return count ? memcpy(grown, items, (size_t)count * item_bytes) : grown;
}

static int compare_ints(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

void sort_distinct(IntArray *array) {
    int kept = 0;
    if (array->count)
        qsort(array->items, (size_t)array->count, sizeof(int), compare_ints);
    EACH (const int, item, *array)
        if (!kept || array->items[kept - 1] != *item)
            array->items[kept++] = *item;
    array->count = kept;
}
