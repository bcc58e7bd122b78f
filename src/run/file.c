// PyTorch saves a model by rewriting its file in place, which a mapping of that file shows: first
// as SIGBUS, then as other weights. So a file is copied, unless the caller asks for a mapping.
#include "run/file.h"

#include "base/datum/layout.h"
#include "base/parallel.h"
#include "base/text.h"
#include "format/module.h"
#include "os/pages.h"

#include <stdatomic.h>
#include <string.h>

// What a thread copies at a time: enough huge pages that threads seldom wait for the same one.
enum { PIECE_BYTES = 8 << 20 };

static void check_reading(const char *path, int error) {
    if (error)
        fail(TENON_ERROR_IO, "%s: %s", path, strerror(error));
}

// For what has no size to ask for, such as a pipe. No format starts with a zero byte, so
// reading stops at once after one: /dev/zero would never end.
static void read_stream(ModelFile *file, Arena *arena, const char *path) {
    Text all = {.arena = arena};
    char chunk[1 << 16];
    size_t got;
    do {
        check_reading(path, file_read(file->descriptor, FROM_POSITION, chunk, sizeof chunk, &got));
        text_append(&all, chunk, got);
    } while (got == sizeof chunk && *all.bytes);
    file->bytes = text_string(&all);
    file->length = all.length;
}

typedef struct Copying {
    const ModelFile *file;
    atomic_int error;
    atomic_bool has_shrunk;
} Copying;

static void copy_pieces(int64_t first, int64_t last, void *work) {
    Copying *c = work;
    if (c->error || c->has_shrunk)
        return;
    int64_t start = first * PIECE_BYTES;
    size_t wanted = (size_t)(min_int(last * PIECE_BYTES, (int64_t)c->file->length) - start);
    size_t got;
    int error = file_read(c->file->descriptor, start, (char *)c->file->pages + start, wanted, &got);
    if (error)
        c->error = error;
    else if (got < wanted)
        c->has_shrunk = true;
}

// A copy has pages of its own, so its weights are aligned as they are in the file. It has room to
// be shifted.
static void copy_file(ModelFile *file, const char *path, size_t length) {
    file->bytes = file->pages = pages_map(length + WEIGHT_ALIGNMENT);
    if (!file->pages)
        fail(TENON_ERROR_MEMORY, "%s: out of memory for a copy of its %zu bytes", path, length);
    file->length = length;
    pages_prefer_huge(file->pages, length);
    Copying copying = {.file = file};
    parallel_for_once(divide_up((int64_t)length, PIECE_BYTES), copy_pieces, &copying);
    check_reading(path, copying.error);
    if (copying.has_shrunk)
        fail(TENON_ERROR_IO, "%s: the file shrank while it was read; load it again", path);
}

static void map_file(ModelFile *file, const char *path, size_t length) {
    check_reading(path, file_map(file->descriptor, length, &file->pages));
    file->bytes = file->pages;
    file->length = length;
    file->is_mapped = true;
}

static void close_descriptor(ModelFile *file) {
    if (file->is_open)
        file_close(file->descriptor);
    file->is_open = false;
}

void model_file_open(ModelFile *file, Arena *arena, const char *path, bool maps) {
    check_reading(path, path_open(CURRENT_DIRECTORY, path, OPEN_TO_READ, &file->descriptor));
    file->is_open = true;
    FileFacts facts;
    check_reading(path, file_facts(file->descriptor, &facts));
    if (facts.is_directory)
        fail(TENON_ERROR_IO,
             "%s: this is a directory; name the model's file, as PyTorch wrote it and not unzipped",
             path);
    file->modified = facts.modified;
    if (!facts.is_regular || !facts.bytes)
        read_stream(file, arena, path);
    else if (maps)
        map_file(file, path, (size_t)facts.bytes);
    else
        copy_file(file, path, (size_t)facts.bytes);
    if (!file->is_mapped)
        close_descriptor(file);
}

void model_file_shift(ModelFile *file, size_t distance) {
    if (distance)
        file->bytes = memmove((char *)file->pages + distance, file->pages, file->length);
}

// The descriptor follows the file that was opened, so deleting it or renaming another over it is
// no change.
Status model_file_check(const ModelFile *file, const char *name) {
    FileFacts facts;
    if (!file->is_mapped || file_facts(file->descriptor, &facts) != 0 ||
        ((size_t)facts.bytes == file->length && facts.modified.tv_sec == file->modified.tv_sec &&
         facts.modified.tv_nsec == file->modified.tv_nsec))
        return TENON_OK;
    return set_error(TENON_ERROR_IO,
                     "%s: the file has been rewritten since it was mapped, and the model's weights "
                     "were in it; load it again. To replace a file that is in use, save under "
                     "another name and rename that",
                     name);
}

void model_file_close(ModelFile *file) {
    close_descriptor(file);
    pages_unmap(file->pages, file->length + (file->is_mapped ? 0 : WEIGHT_ALIGNMENT));
    *file = (ModelFile){0};
}
