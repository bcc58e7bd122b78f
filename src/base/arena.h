// Memory that is freed all at once, and arrays that grow in it. A zeroed Arena or array is empty
// and ready. Allocation never returns NULL: it fails (status.h).
#pragma once

#include <stddef.h>

typedef struct Arena {
    struct Chunk *chunks;
    char *next;
    size_t left;
    size_t total;
} Arena;

// Zeroed, and aligned for any type.
void *arena_alloc(Arena *arena, size_t bytes);
void *arena_copy(Arena *arena, const void *data, size_t bytes);
// A copy that ends in a NUL.
char *arena_string(Arena *arena, const char *text, size_t length);
void arena_free(Arena *arena);

// For PUSH. Returns an array with room for one more item: `items` itself, or a larger copy.
void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes);

#define NEW(arena, Type, count) ((Type *)arena_alloc(arena, sizeof(Type) * (size_t)(count)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define ARRAY(Type)                                                                                \
    struct {                                                                                       \
        Type *items;                                                                               \
        int count;                                                                                 \
        int capacity;                                                                              \
    }

// Appends an item. The item's expression must not itself append to the array.
#define PUSH(arena, array, ...)                                                                    \
    ((array).items = arena_grow(arena, (array).items, (array).count, &(array).capacity,            \
                                sizeof *(array).items),                                            \
     (array).items[(array).count] = (__VA_ARGS__), (void)(array).count++)

// Visits each item by pointer. The array must not grow meanwhile.
#define EACH(Type, item, array)                                                                    \
    for (Type *item = (array).items; item && item < (array).items + (array).count; item++)

typedef ARRAY(int) IntArray;

// Sorts, and removes repeats.
void sort_distinct(IntArray *array);

// The id of nothing, in any array that names its items by index.
enum { NONE = -1 };
