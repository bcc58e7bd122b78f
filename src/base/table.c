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

static uint64_t mix(uint64_t hash, uint64_t word) {
    return (hash ^ (hash >> 32) ^ word) * 0x9e3779b97f4a7c15U;
}

// Multiplies in eight bytes at a time, in two chains that overlap. xxHash is not used, since Tenon
// can be built without it.
uint32_t hash_bytes(const void *key, size_t bytes) {
    const unsigned char *at = key;
    uint64_t chains[2] = {bytes, 1};
    uint64_t words[2];
    for (; bytes >= sizeof words; at += sizeof words, bytes -= sizeof words) {
        memcpy(words, at, sizeof words);
        chains[0] = mix(chains[0], words[0]);
        chains[1] = mix(chains[1], words[1]);
    }
    if (bytes >= sizeof *words) {
        memcpy(words, at, sizeof *words);
        chains[0] = mix(chains[0], words[0]);
    }
    uint64_t rest = 0;
    for (size_t i = bytes - bytes % sizeof rest; i < bytes; i++)
        rest = rest << 8 | at[i];
    return (uint32_t)(mix(mix(chains[0], mix(chains[1], rest)), 0) >> 32);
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
