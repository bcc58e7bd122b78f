// A hash table from bytes to ids, in an arena. A zeroed Table is empty. Keys are copied, and are
// compared as bytes, so a struct used as a key must have no padding.
#pragma once

#include "base/arena.h"

#include <stdint.h>

typedef struct Table {
    struct TableEntry *entries;
    size_t count;
    size_t capacity;
} Table;

// Spreads keys over buckets. Different keys may get the same number.
uint32_t hash_bytes(const void *key, size_t bytes);

// The key's id, or NONE.
int table_find(const Table *table, const void *key, size_t bytes);

// Where the key's id is kept: NONE if the key is new. Valid until the table's next new key.
int *table_place(Arena *arena, Table *table, const void *key, size_t bytes);
