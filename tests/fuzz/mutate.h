// Changes that keep enough of an input's form for a reader to get past its first checks.
#pragma once

#include "harness.h"

// Gives a changed copy, in the arena.
typedef Bytes (*Mutation)(Arena *arena, Bytes old);

// Has the form of LLVMFuzzerCustomMutator. Now and then, and if the mutation fails or gives too
// much, libFuzzer changes the raw bytes instead.
size_t mutate_with(Mutation mutation, uint8_t *data, size_t size, size_t most, unsigned seed);
// From 0 to count - 1.
size_t random_below(size_t count);

// libFuzzer's own changes.
Bytes mutate_bytes(Arena *arena, Bytes old);
// Those, or else it copies, replaces or drops a word or a line.
Bytes mutate_text(Arena *arena, Bytes old);
// Copies, replaces, drops or changes one value (mutate_json.c).
Bytes mutate_json(Arena *arena, Bytes old);
// Zips an archive again, with a change to one entry whose name has this ending (mutate_zip.c).
Bytes mutate_entry(Arena *arena, Bytes old, const char *ending, Mutation mutation);
