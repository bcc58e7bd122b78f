// The sizes of blocks are rounded up to powers of two, and each size has a list of spare blocks.
#include "os/thread_memory.h"

#include "os/pages.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

// The largest block holds a list of 4,096 items, and a thread keeps as many bytes as an optimiser's
// step over thousands of tensors needs.
enum { SMALLEST = 64, SIZES = 11, MOST_KEPT_BYTES = 4 << 20 };

typedef struct Spares {
    char *first[SIZES];
    size_t bytes; // in those lists
    char *scratch;
    size_t scratch_bytes;
    bool is_registered; // to be freed when the thread ends
} Spares;

static _Thread_local Spares spares;
static pthread_key_t key; // its destructor frees the spares of a thread that ends
static bool has_key;

static size_t bytes_of(int size) {
    return (size_t)SMALLEST << size;
}

// The number of the smallest size that is enough, or SIZES for a block too large to keep.
static int size_for(size_t bytes) {
    if (bytes > bytes_of(SIZES - 1))
        return SIZES;
    return bytes <= SMALLEST ? 0 : 64 - __builtin_clzll((bytes - 1) / SMALLEST);
}

// A spare block points to the next in its list. The pointer is kept at the end of the block, which
// leaves the start, where an object has its count of references, for AddressSanitizer to watch.
static char **link_of(char *block, int size) {
    return (char **)(block + bytes_of(size)) - 1;
}

static char *pop(Spares *kept, int size) {
    char *block = kept->first[size];
    kept->first[size] = *link_of(block, size);
    kept->bytes -= bytes_of(size);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes_of(size));
    return block;
}

static void free_spares(void *context) {
    Spares *kept = context;
    for (int size = 0; size < SIZES; size++)
        while (kept->first[size])
            free(pop(kept, size));
    free(kept->scratch);
    *kept = (Spares){0};
}

static void create_key(void) {
    has_key = pthread_key_create(&key, free_spares) == 0;
}

// A thread may keep memory only if that will be freed when it ends.
static bool may_keep(Spares *kept) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!kept->is_registered) {
        pthread_once(&once, create_key);
        kept->is_registered = has_key && pthread_setspecific(key, kept) == 0;
    }
    return kept->is_registered;
}

void *block_take(size_t bytes) {
    int size = size_for(bytes);
    if (size == SIZES)
        return malloc(bytes);
    return spares.first[size] ? pop(&spares, size) : malloc(bytes_of(size));
}

void block_give(void *block, size_t bytes) {
    Spares *kept = &spares;
    int size = size_for(bytes);
    if (!may_keep(kept) || size == SIZES || kept->bytes + bytes_of(size) > MOST_KEPT_BYTES) {
        free(block);
        return;
    }
    *link_of(block, size) = kept->first[size];
    kept->first[size] = block;
    kept->bytes += bytes_of(size);
    ASAN_POISON_MEMORY_REGION(block, bytes_of(size) - sizeof(char *));
}

// It lies just before its buffer. malloc aligns a block for any type, which leaves it room.
typedef struct Heading {
    char *block;
    size_t bytes;
} Heading;

void *small_buffer_take(size_t bytes) {
    size_t padded = bytes + TENSOR_ALIGNMENT;
    char *block = block_take(padded);
    if (!block)
        return NULL;
    char *buffer = block + TENSOR_ALIGNMENT - (uintptr_t)block % TENSOR_ALIGNMENT;
    ((Heading *)buffer)[-1] = (Heading){block, padded};
    ASAN_POISON_MEMORY_REGION(buffer + bytes,
                              (size_t)(block + bytes_of(size_for(padded)) - (buffer + bytes)));
    return buffer;
}

void small_buffer_give(void *buffer) {
    Heading heading = ((Heading *)buffer)[-1];
    ASAN_UNPOISON_MEMORY_REGION(heading.block, bytes_of(size_for(heading.bytes)));
    block_give(heading.block, heading.bytes);
}

char *thread_scratch(size_t bytes) {
    if (bytes <= spares.scratch_bytes)
        return spares.scratch;
    char *larger = may_keep(&spares) ? pages_allocate(bytes) : NULL;
    if (larger) {
        free(spares.scratch);
        spares.scratch = larger;
        spares.scratch_bytes = bytes;
    }
    return larger;
}
