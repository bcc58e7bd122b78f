// Maps an ELF object file that has no undefined symbols, so that its code can be called.
#ifndef TENON_TARGET_CPU_OBJECT_H
#define TENON_TARGET_CPU_OBJECT_H

#include "base/arena.h"

typedef struct Mapped {
    void *memory;
    size_t bytes;
    void *entry;
} Mapped;

// The object is trusted, and aligned for any type. The memory is never writable and executable at
// once. Fails with TENON_ERROR_UNSUPPORTED.
Mapped object_map(Arena *arena, const char *object, size_t length, const char *entry);
void object_unmap(void *memory, size_t bytes);

#endif
