#include "os/spare_buffers.h"

#include "os/locks.h"
#include "os/pages.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    SMALLEST = 128 << 10, // malloc keeps smaller blocks by itself
    MOST_SPARES = 8,
    MOST_BYTES = 256 << 20,
    MOST_WASTE = 4 // a buffer may be larger than is wanted by one part in this many
};

typedef struct Spare {
    void *buffer;
    size_t bytes;
} Spare;

static Spare spares[MOST_SPARES]; // the oldest first
static int spare_count;
static size_t spare_bytes;

// These two need the lock.

static void *remove_spare(int index) {
    Spare spare = spares[index];
    memmove(&spares[index], &spares[index + 1], (size_t)(--spare_count - index) * sizeof spare);
    spare_bytes -= spare.bytes;
    return spare.buffer;
}

// The latest is the likeliest to be in a cache.
static void *take_spare(size_t bytes) {
    for (int i = spare_count - 1; i >= 0; i--)
        if (spares[i].bytes >= bytes && spares[i].bytes - bytes <= bytes / MOST_WASTE)
            return remove_spare(i);
    return NULL;
}

void *buffer_take(size_t bytes) {
    if (bytes < SMALLEST)
        return pages_allocate(bytes);
    lock_briefly(spares);
    void *buffer = take_spare(bytes);
    unlock_briefly(spares);
    buffer = buffer ? buffer : pages_allocate(bytes);
    if (buffer)
        return buffer;
    buffers_trim();
    return pages_allocate(bytes);
}

// Frees the oldest until the spare fits, and keeps it. One with no buffer only makes room.
static void keep(Spare spare) {
    void *evicted[MOST_SPARES];
    int count = 0;
    lock_briefly(spares);
    while (spare_count == MOST_SPARES || spare_bytes + spare.bytes > MOST_BYTES)
        evicted[count++] = remove_spare(0);
    if (spare.buffer) {
        spares[spare_count++] = spare;
        spare_bytes += spare.bytes;
    }
    unlock_briefly(spares);
    while (count)
        free(evicted[--count]);
}

void buffer_give(void *buffer) {
    size_t bytes = malloc_usable_size(buffer);
    if (bytes < SMALLEST || bytes > MOST_BYTES)
        free(buffer);
    else
        keep((Spare){buffer, bytes});
}

void buffers_trim(void) {
    keep((Spare){NULL, MOST_BYTES});
}
