// The zip container of .pt2, TorchScript and .npz files, and the tensors in it.
#pragma once

#include "format/module.h"

typedef struct Archive Archive;

// These fail with a message that starts with the module's name, and says what to do. The Archive
// lives in the module's arena, and holds nothing else that must be released.
Archive *archive_open(Module *module, const char *bytes, size_t length);
// How many bytes further on the file would have to be for its largest entry to be aligned.
size_t archive_misalignment(Module *module, Bytes file);
// An entry that is a zip file itself. What it inflates counts towards the outer file's limit.
Archive *archive_open_entry(Archive *archive, const char *name);

// The folder that holds all the entries, with its '/', or else "". Names are those below it.
const char *archive_root(const Archive *archive);
int archive_count(const Archive *archive);
const char *archive_name(const Archive *archive, int entry);
bool archive_has(const Archive *archive, const char *name);
// Finds the first entry whose name has this start and this end, and gives what lies between. NULL
// if there is none.
const char *archive_find(const Archive *archive, const char *start, const char *end);
// An uncompressed entry is not copied, and a deflated one is inflated into the arena. Either must
// have the right checksum. There is no final NUL.
Bytes archive_read(Archive *archive, const char *name);

// Offers the entries below a folder as the module's extra files.
void archive_list_extra_files(Archive *archive, const char *folder);

// An immortal tensor in the entry's memory, `offset` elements in. Tensors of one entry and dtype
// have the same base. Fails if it would reach outside the entry. `label` names it in messages.
Datum archive_tensor(Archive *archive, const char *name, DType dtype, int rank,
                     const int64_t *sizes, const int64_t *strides, int64_t offset,
                     const char *label);

// An immortal, row-major tensor that has sizes but no data.
Datum tensor_outline(Arena *arena, DType dtype, int rank, const int64_t *sizes);

// The loaders, which fill in the module.
void read_exported(Module *module, Archive *archive);
void read_torchscript(Module *module, Archive *archive);
