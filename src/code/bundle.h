// A bundle: bytes by key in one file, for machines that cannot or should not compile.
//
// Format 1 has these records (records.h): "1"; the build's name; the CPU levels, each followed by a
// space; then a key and its value, again and again. Every later format starts with the same two.
#pragma once

#include "base/table.h"
#include "code/records.h"

// A zeroed one is empty.
typedef struct Bundle {
    Arena arena;
    const char *path; // if it was read
    const char *levels;
    Records records; // keys and values in turn
    Table values;
} Bundle;

// The data is NULL if there is no such key.
Bytes bundle_find(const Bundle *bundle, Bytes key);
// Copies both. It replaces an earlier value.
void bundle_put(Bundle *bundle, Bytes key, Bytes value);

// The contents of a bundle's file, not yet checked.
Bytes bundle_file(Arena *arena, const char *path);
// The bytes must outlive the bundle, and the path is for messages. Fails with
// TENON_ERROR_UNSUPPORTED for a sound bundle that another build wrote.
void bundle_read(Bundle *bundle, Bytes bytes, const char *path);
void bundle_write(Arena *arena, const Bundle *bundle, const char *path);
