// Values that threads share, found by a key. A value lives while anything holds it. After that it
// is idle, and is kept until idle values pass a limit in bytes: the longest idle goes first.
#pragma once

#include "base/text.h"

typedef struct Cache {
    size_t value_bytes;
    void (*destroy)(void *value); // must cope with one that is still all zeros
    size_t idle_limit;

    // These start as zero.
    struct CacheEntry **buckets;
    size_t bucket_count;
    size_t count;
    struct CacheEntry *oldest; // of those that are idle
    struct CacheEntry *newest;
    size_t idle_bytes;
} Cache;

// A value that cache_find or cache_create gives is held by the caller, until cache_release.
// NULL if no value with this key has been published.
void *cache_find(Cache *cache, Bytes key);
// A zeroed value, for the caller to fill in and then publish. Fails for want of memory.
void *cache_create(Cache *cache, Bytes key);
// Lets cache_find find the value, which owns `bytes` of memory. If another thread has published the
// same key meanwhile, this value stays private, and is destroyed when it is released.
void cache_publish(void *value, size_t bytes);
// Adds a holder to a value that is held already.
void cache_hold(void *value);
// NULL is allowed.
void cache_release(void *value);
// Destroys the idle values.
void cache_trim(Cache *cache);

// A stack of values that their owner holds.
typedef ARRAY(void *) Held;

// Room for one more, as NULL. Getting it first means that no failure can leave a value unlisted.
void **held_place(Arena *arena, Held *held);
// Releases all but the first `count`.
void held_release(Held *held, int count);
