// The external data of an ONNX model. It is mapped, and its pages are given back once the weights
// in them have been packed.
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "run/file.h"
#include "run/link/originals.h"

typedef struct DataFile {
    const char *path; // with no link in it
    ModelFile file;
    Originals originals;
} DataFile;

// A zeroed one has no files.
typedef struct DataFiles {
    Arena *arena;
    const char *model_path;
    ARRAY(DataFile *) files;
    Table places; // in `files`, by name
    int mapped_count;
} DataFiles;

// For a Module's `find_data`.
Bytes data_files_find(void *files, Arena *scratch, const char *location, const char *who);
// Makes the mapped ones part of the model's originals.
void data_files_join(const DataFiles *all, Originals *originals);
// As model_file_check, for each.
Status data_files_check(const DataFiles *all);
void data_files_close(DataFiles *all);
