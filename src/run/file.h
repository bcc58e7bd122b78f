// The bytes of a model's file, in which its weights lie.
#pragma once

#include "base/arena.h"
#include "base/status.h"
#include "os/files.h"

// A zeroed one is closed.
typedef struct ModelFile {
    const char *bytes;
    size_t length;
    void *pages;    // which `bytes` lie in, unless they are in the arena
    bool is_mapped; // whether they change when the file does
    bool is_open;
    File descriptor;
    struct timespec modified;
} ModelFile;

// Only an ordinary file can be mapped. Call model_file_close even if this fails.
void model_file_open(ModelFile *file, Arena *arena, const char *path, bool maps);
// Moves a copy's bytes on within its pages, by less than WEIGHT_ALIGNMENT. This aligns the weights
// of a file in which they are all off by the same distance.
void model_file_shift(ModelFile *file, size_t distance);
// Fails if the bytes are no longer those that were opened. Reading them could then end the process.
Status model_file_check(const ModelFile *file, const char *name);
void model_file_close(ModelFile *file);
