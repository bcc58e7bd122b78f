// What the readers of .npy, .npz and safetensors files share. They fail with a message that starts
// with the file's name, and may leave part of a value behind, for the caller to clear.
#pragma once

#include "format/module.h"

#include <stdio.h>

// Bytes in memory, and then those of a stream. A pipe cannot go back, so what has been read to tell
// its format stays here.
typedef struct Source {
    const char *name;
    Bytes ahead;
    FILE *stream; // or NULL
} Source;

// Gets fewer bytes than `wanted` only at the end.
size_t source_read(Source *source, void *data, size_t wanted);
// False if that cannot be known, as for a pipe.
bool source_bytes_left(const Source *source, size_t *bytes);

// `doing` has just failed, and set errno.
Status set_file_error(const char *doing, const char *path);

void read_npy(Arena *arena, Source *source, Datum *tensor);

// For a .npz or safetensors file. Gives the tensor called `wanted`, or for NULL a dict of all.
void read_named_tensors(Arena *arena, const char *path, Bytes file, const char *wanted,
                        Datum *value);
