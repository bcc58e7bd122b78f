// PyTorch saves a model by rewriting its file in place, which a mapping of that file shows: first
// as SIGBUS, then as other weights. So a file is copied, unless the caller asks for a mapping.
#include "runtime/file.h"

#include "base/datum/layout.h"
#include "base/text.h"
#include "base/threads/pool.h"
#include "os/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// What a thread copies at a time: enough huge pages that threads seldom wait for the same one.
enum { PIECE_BYTES = 8 << 20 };

static _Noreturn void fail_to_read(const char *path) {
    fail(TENON_ERROR_IO, "%s: %s", path, strerror(errno));
}

// Gives 0 at the end of the file.
static size_t read_some(const ModelFile *file, const char *path, char *bytes, size_t most) {
    for (;;) {
        ssize_t got = read(file->descriptor, bytes, most);
        if (got >= 0)
            return (size_t)got;
        if (errno != EINTR)
            fail_to_read(path);
    }
}

// Reading stops at the first sign that this is neither text nor a zip file, as /dev/zero is not.
static void read_stream(ModelFile *file, Arena *arena, const char *path) {
    Text all = {.arena = arena};
    char chunk[1 << 16];
    for (size_t got = 1; got && (!all.length || *all.bytes);) {
        got = read_some(file, path, chunk, sizeof chunk);
        text_append(&all, chunk, got);
    }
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
    int64_t end = min_int(last * PIECE_BYTES, (int64_t)c->file->length);
    for (int64_t at = first * PIECE_BYTES; at < end && !c->error && !c->has_shrunk;) {
        ssize_t got =
            pread(c->file->descriptor, (char *)c->file->pages + at, (size_t)(end - at), at);
        if (got < 0 && errno != EINTR)
            c->error = errno;
        if (!got)
            c->has_shrunk = true;
        at += max_int(got, 0);
    }
}

// A copy has pages of its own, so its weights are aligned as they are in the file.
static void copy_file(ModelFile *file, const char *path, size_t length) {
    char *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        fail(TENON_ERROR_MEMORY, "%s: out of memory for a copy of its %zu bytes", path, length);
    file->bytes = file->pages = pages;
    file->length = length;
    pages_prefer_huge(pages, length);
    Copying copying = {.file = file};
    parallel_for_once(divide_up((int64_t)length, PIECE_BYTES), copy_pieces, &copying);
    if (copying.error)
        fail(TENON_ERROR_IO, "%s: %s", path, strerror(copying.error));
    if (copying.has_shrunk)
        fail(TENON_ERROR_IO, "%s: the file shrank while it was read; load it again", path);
}

static void map_file(ModelFile *file, const char *path, size_t length) {
    char *pages = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (pages == MAP_FAILED)
        fail_to_read(path);
    file->bytes = file->pages = pages;
    file->length = length;
    file->is_mapped = true;
}

static void close_descriptor(ModelFile *file) {
    if (file->is_open)
        close(file->descriptor);
    file->is_open = false;
}

void model_file_open(ModelFile *file, Arena *arena, const char *path, bool maps) {
    struct stat facts;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    file->is_open = file->descriptor >= 0;
    if (!file->is_open || fstat(file->descriptor, &facts) != 0)
        fail_to_read(path);
    if (S_ISDIR(facts.st_mode))
        fail(TENON_ERROR_IO,
             "%s: this is a directory; name the model's file, as PyTorch wrote it and not unzipped",
             path);
    file->modified = facts.st_mtim;
    if (!S_ISREG(facts.st_mode) || !facts.st_size)
        read_stream(file, arena, path);
    else if (maps)
        map_file(file, path, (size_t)facts.st_size);
    else
        copy_file(file, path, (size_t)facts.st_size);
    if (!file->is_mapped)
        close_descriptor(file);
}

// The descriptor follows the file that was opened, so deleting it or renaming another over it is
// no change.
Status model_file_check(const ModelFile *file, const char *name) {
    struct stat facts;
    if (!file->is_mapped || fstat(file->descriptor, &facts) != 0 ||
        ((size_t)facts.st_size == file->length && facts.st_mtim.tv_sec == file->modified.tv_sec &&
         facts.st_mtim.tv_nsec == file->modified.tv_nsec))
        return TENON_OK;
    return set_error(TENON_ERROR_IO,
                     "%s: the file has been rewritten since it was mapped, and the model's weights "
                     "were in it; load it again. To replace a file that is in use, save under "
                     "another name and rename that",
                     name);
}

void model_file_close(ModelFile *file) {
    close_descriptor(file);
    if (file->pages)
        munmap(file->pages, file->length);
    *file = (ModelFile){0};
}
