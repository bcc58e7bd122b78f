#include "code/records.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#ifdef TENON_KERNEL_FILES
#define XXH_INLINE_ALL
#include <xxhash.h>
#endif

typedef struct Hash {
    uint64_t low;
    uint64_t high;
} Hash;

static Hash hash_of(Bytes bytes) {
#ifdef TENON_KERNEL_FILES
    XXH128_hash_t hash = XXH3_128bits(bytes.data, bytes.length);
    return (Hash){hash.low64, hash.high64};
#else
    (void)bytes;
    fail(TENON_ERROR_UNSUPPORTED, "this Tenon was built with -DTENON_KERNEL_FILES=OFF");
#endif
}

const char *hash_text(Arena *arena, Bytes bytes) {
    Hash hash = hash_of(bytes);
    return arena_print(arena, "%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
}

Bytes records_pack(Arena *arena, const char *first_line, Records records) {
    Text text = {.arena = arena};
    text_print(&text, "%s", first_line);
    EACH (const Bytes, record, records) {
        text_append(&text, &(uint64_t){record->length}, sizeof(uint64_t));
        text_append(&text, record->data, record->length);
    }
    Hash hash = hash_of(text_bytes(&text));
    text_append(&text, &hash, sizeof hash);
    return text_bytes(&text);
}

bool records_unpack(Arena *arena, const char *first_line, Bytes bytes, Records *records) {
    size_t at = strlen(first_line);
    if (bytes.length < at + sizeof(Hash) || memcmp(bytes.data, first_line, at) != 0)
        return false;
    size_t end = bytes.length - sizeof(Hash);
    Hash hash = hash_of((Bytes){bytes.data, end});
    if (memcmp(bytes.data + end, &hash, sizeof hash) != 0)
        return false;
    for (uint64_t length; end - at >= sizeof length; at += length) {
        memcpy(&length, bytes.data + at, sizeof length);
        at += sizeof length;
        if (length > end - at)
            return false;
        PUSH(arena, *records, (Bytes){bytes.data + at, length});
    }
    return at == end;
}

// ---- Files ----

static int refuse_irregular(const struct stat *facts) {
    return S_ISREG(facts->st_mode) ? 0 : S_ISDIR(facts->st_mode) ? EISDIR : ESPIPE;
}

// The memory is taken before the file is opened, since failing to get it unwinds. A file that
// changes meanwhile is then cut short, which its hash shows.
int file_read(Arena *arena, int directory, const char *path, Bytes *bytes, struct stat *facts) {
    if (fstatat(directory, path, facts, 0) != 0)
        return errno;
    if (refuse_irregular(facts))
        return refuse_irregular(facts);
    size_t room = (size_t)facts->st_size;
    char *data = arena_alloc(arena, room);
    int file = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return errno;
    int error = fstat(file, facts) == 0 ? 0 : errno;
    *bytes = (Bytes){data, 0};
    for (ssize_t got = 1; got && !error && bytes->length < room;) {
        got = read(file, data + bytes->length, room - bytes->length);
        bytes->length += got > 0 ? (size_t)got : 0;
        error = got < 0 && errno != EINTR ? errno : 0;
    }
    close(file);
    return error;
}

static int write_all(int file, Bytes bytes) {
    for (size_t done = 0; done < bytes.length;) {
        ssize_t written = write(file, bytes.data + done, bytes.length - done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

// The draft's name is random, since processes in different containers may have the same number.
int file_replace(Arena *arena, int directory, const char *path, Bytes bytes, mode_t mode) {
    struct stat facts;
    uint64_t suffix = 0;
    if (fstatat(directory, path, &facts, 0) == 0 && refuse_irregular(&facts))
        return refuse_irregular(&facts);
    if (getrandom(&suffix, sizeof suffix, 0) < 0)
        return errno;
    const char *draft = arena_print(arena, "%s.%016" PRIx64, path, suffix);
    int file = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0)
        return errno;
    int error = write_all(file, bytes);
    if (close(file) != 0 && !error)
        error = errno;
    if (!error && renameat(directory, draft, directory, path) != 0)
        error = errno;
    if (error)
        unlinkat(directory, draft, 0);
    return error;
}
