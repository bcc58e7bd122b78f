// Packing and checking records, and reading the files that hold them.
#include "code/records.h"

#include <inttypes.h>
#include <string.h>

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

// Running out of memory jumps out of this function, so the memory is taken before there is an open
// file to leak. A file that grows in between is read short, which its hash then shows.
int read_whole_file(Arena *arena, File directory, const char *path, Bytes *bytes,
                    FileFacts *facts) {
    int error = path_regular_facts(directory, path, facts);
    if (error)
        return error;
    size_t room = (size_t)facts->bytes;
    char *data = arena_alloc(arena, room);
    *bytes = (Bytes){data, 0};
    File file;
    error = path_open(directory, path, OPEN_TO_READ_AT_ONCE, &file);
    if (!error)
        error = file_facts(file, facts);
    if (!error)
        error = file_read(file, 0, data, room, &bytes->length);
    file_close(file);
    return error;
}
