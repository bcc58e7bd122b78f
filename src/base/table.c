// Open addressing with linear probing. The table doubles when it is half full.
#include "base/table.h"

#include <stdint.h>
#include <string.h>

typedef struct TableEntry {
    const void *key;
    size_t bytes;
    uint32_t hash;
    int id;
} TableEntry;

// Multiplies in eight bytes at a time. xxHash is not used, since Tenon can be built without it.
uint32_t hash_bytes(const void *key, size_t bytes) {
    uint64_t hash = bytes;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)key + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        hash = (hash ^ (hash >> 32) ^ word) * 0x9e3779b97f4a7c15U;
    }
    return (uint32_t)(((hash ^ (hash >> 32)) * 0x9e3779b97f4a7c15U) >> 32);
}

static TableEntry *probe(const Table *table, const void *key, size_t bytes, uint32_t hash) {
    for (size_t at = hash;; at++) {
        TableEntry *entry = &table->entries[at & (table->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->bytes == bytes && !memcmp(entry->key, key, bytes)))
            return entry;
    }
}

static void grow(Arena *arena, Table *table) {
    size_t capacity = table->capacity ? 2 * table->capacity : 32;
    Table grown = {NEW(arena, TableEntry, capacity), table->count, capacity};
    for (size_t i = 0; i < table->capacity; i++) {
        TableEntry entry = table->entries[i];
        if (entry.key)
            *probe(&grown, entry.key, entry.bytes, entry.hash) = entry;
    }
    *table = grown;
}

int table_find(const Table *table, const void *key, size_t bytes) {
    if (!table->count)
        return NONE;
    const TableEntry *entry = probe(table, key, bytes, hash_bytes(key, bytes));
    return entry->key ? entry->id : NONE;
}

int *table_place(Arena *arena, Table *table, const void *key, size_t bytes) {
    if (2 * table->count >= table->capacity)
        grow(arena, table);
    uint32_t hash = hash_bytes(key, bytes);
    TableEntry *entry = probe(table, key, bytes, hash);
    if (!entry->key) {
        *entry = (TableEntry){arena_copy(arena, key, bytes), bytes, hash, NONE};
        table->count++;
    }
    return &entry->id;
}
