// A hash table with chains, and a list through its idle entries. Values are destroyed outside the
// lock.
#include "base/cache.h"

#include "base/table.h"
#include "os/locks.h"

#include <stdlib.h>
#include <string.h>

typedef struct CacheEntry {
    Cache *cache;
    struct CacheEntry *next; // in its bucket, or among those to destroy
    struct CacheEntry *older;
    struct CacheEntry *newer;
    size_t holders;
    size_t bytes; // 0 unless it is in the table
    uint32_t hash;
    Bytes key; // which follows the value
    max_align_t value[];
} Entry;

static Entry *entry_of(void *value) {
    return (Entry *)((char *)value - offsetof(Entry, value));
}

// The pointer, in a bucket or in an entry, that leads to the entry with this key. If there is none,
// it is the NULL at the end of the chain.
static Entry **link_to(const Cache *cache, Bytes key, uint32_t hash) {
    Entry **link = &cache->buckets[hash % cache->bucket_count];
    while (*link && ((*link)->hash != hash || !bytes_equal((*link)->key, key)))
        link = &(*link)->next;
    return link;
}

// Without memory for more buckets, the chains just grow longer.
static void add_buckets(Cache *cache) {
    size_t count = 2 * cache->bucket_count + 63;
    Entry **buckets = (Entry **)calloc(count, sizeof(Entry *));
    if (!buckets)
        return;
    for (size_t i = 0; i < cache->bucket_count; i++) {
        for (Entry *entry = cache->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = buckets[entry->hash % count];
            buckets[entry->hash % count] = entry;
        }
    }
    free((void *)cache->buckets);
    cache->buckets = buckets;
    cache->bucket_count = count;
}

// ---- Idle entries ----

static void begin_idling(Cache *cache, Entry *entry) {
    entry->older = cache->newest;
    entry->newer = NULL;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry;
    cache->newest = entry;
    cache->idle_bytes += entry->bytes;
}

static void stop_idling(Cache *cache, const Entry *entry) {
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry->newer;
    *(entry->newer ? &entry->newer->older : &cache->newest) = entry->older;
    cache->idle_bytes -= entry->bytes;
}

// Takes out the entries that have been idle longest, until the idle ones fit in `limit`. Returns
// them as a list, to be destroyed once the lock is released.
static Entry *evict(Cache *cache, size_t limit) {
    Entry *evicted = NULL;
    while (cache->oldest && cache->idle_bytes > limit) {
        Entry *entry = cache->oldest;
        stop_idling(cache, entry);
        *link_to(cache, entry->key, entry->hash) = entry->next;
        cache->count--;
        entry->next = evicted;
        evicted = entry;
    }
    return evicted;
}

static void destroy_all(Entry *entry) {
    for (Entry *next; entry; entry = next) {
        next = entry->next;
        entry->cache->destroy(entry->value);
        free(entry);
    }
}

// ---- The interface ----

void *cache_find(Cache *cache, Bytes key) {
    uint32_t hash = hash_bytes(key.data, key.length);
    lock_briefly(cache);
    Entry *entry = cache->count ? *link_to(cache, key, hash) : NULL;
    if (entry && !entry->holders++)
        stop_idling(cache, entry);
    unlock_briefly(cache);
    return entry ? entry->value : NULL;
}

void *cache_create(Cache *cache, Bytes key) {
    size_t bytes = sizeof(Entry) + cache->value_bytes + key.length;
    Entry *entry = calloc(1, bytes);
    if (!entry)
        fail_out_of_memory(bytes);
    entry->cache = cache;
    entry->holders = 1;
    entry->hash = hash_bytes(key.data, key.length);
    entry->key = (Bytes){memcpy((char *)entry->value + cache->value_bytes, key.data, key.length),
                         key.length};
    return entry->value;
}

void cache_publish(void *value, size_t bytes) {
    Entry *entry = entry_of(value);
    Cache *cache = entry->cache;
    lock_briefly(cache);
    if (cache->count >= cache->bucket_count)
        add_buckets(cache);
    Entry **link = cache->bucket_count ? link_to(cache, entry->key, entry->hash) : NULL;
    if (link && !*link) {
        *link = entry;
        entry->bytes = sizeof(Entry) + entry->key.length + bytes;
        cache->count++;
    }
    unlock_briefly(cache);
}

void cache_hold(void *value) {
    Entry *entry = entry_of(value);
    lock_briefly(entry->cache);
    entry->holders++;
    unlock_briefly(entry->cache);
}

void cache_release(void *value) {
    if (!value)
        return;
    Entry *entry = entry_of(value);
    Cache *cache = entry->cache;
    lock_briefly(cache);
    Entry *unused = --entry->holders ? NULL : entry;
    if (unused && entry->bytes) {
        begin_idling(cache, entry);
        unused = evict(cache, cache->idle_limit);
    }
    unlock_briefly(cache);
    destroy_all(unused);
}

void cache_trim(Cache *cache) {
    lock_briefly(cache);
    Entry *evicted = evict(cache, 0);
    unlock_briefly(cache);
    destroy_all(evicted);
}

void **held_place(Arena *arena, Held *held) {
    PUSH(arena, *held, NULL);
    return &held->items[held->count - 1];
}

void held_release(Held *held, int count) {
    while (held->count > count)
        cache_release(held->items[--held->count]);
}
