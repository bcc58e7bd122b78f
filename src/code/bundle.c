// A bundle in memory is a list of records, with a table from each key to the place of its value.
#include "code/bundle.h"

#include <errno.h>
#include <string.h>

#define FIRST_LINE "Tenon kernel bundle\n"
#define FORMAT "1"

enum { FORMAT_RECORD, BUILD_RECORD, LEVELS_RECORD, FIRST_KEY };

static Bytes bytes_of(const char *text) {
    return (Bytes){text, strlen(text)};
}

static _Noreturn void fail_on_file(const char *path, int error) {
    fail(TENON_ERROR_IO, "%s: %s", path,
         error == ESPIPE ? "a bundle must be an ordinary file" : strerror(error));
}

Bytes bundle_find(const Bundle *bundle, Bytes key) {
    int place = table_find(&bundle->values, key.data, key.length);
    return place == NONE ? (Bytes){0} : bundle->records.items[place];
}

static void add(Bundle *bundle, Bytes key, Bytes value) {
    int *place = table_place(&bundle->arena, &bundle->values, key.data, key.length);
    if (*place == NONE) {
        PUSH(&bundle->arena, bundle->records, key);
        PUSH(&bundle->arena, bundle->records, value);
        *place = bundle->records.count - 1;
    }
    bundle->records.items[*place] = value;
}

void bundle_put(Bundle *bundle, Bytes key, Bytes value) {
    add(bundle, (Bytes){arena_copy(&bundle->arena, key.data, key.length), key.length},
        (Bytes){arena_copy(&bundle->arena, value.data, value.length), value.length});
}

Bytes bundle_file(Arena *arena, const char *path) {
    Bytes bytes;
    FileFacts facts;
    int error = read_whole_file(arena, CURRENT_DIRECTORY, path, &bytes, &facts);
    if (error)
        fail_on_file(path, error);
    return bytes;
}

static Records read_records(Arena *arena, Bytes bytes, const char *path) {
    Records records = {0};
    if (bytes.length < strlen(FIRST_LINE) ||
        memcmp(bytes.data, FIRST_LINE, strlen(FIRST_LINE) - 1) != 0)
        fail(TENON_ERROR_SYNTAX, "%s: this is not a kernel bundle; `tenon compile` writes those",
             path);
    if (!records_unpack(arena, FIRST_LINE, bytes, &records) || records.count <= BUILD_RECORD)
        fail(TENON_ERROR_SYNTAX,
             "%s: the bundle is cut short or damaged; copy it again, as binary data", path);
    return records;
}

void bundle_read(Bundle *bundle, Bytes bytes, const char *path) {
    Arena *arena = &bundle->arena;
    Records records = read_records(arena, bytes, path);
    Bytes build = records.items[BUILD_RECORD];
    if (!bytes_equal(records.items[FORMAT_RECORD], bytes_of(FORMAT)) ||
        !bytes_equal(build, bytes_of(BUILD_NAME)) || records.count % 2 != FIRST_KEY % 2)
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: the bundle was written by Tenon %s, and this is %s; run `tenon compile` again",
             path, arena_string(arena, build.data, build.length), BUILD_NAME);
    Bytes levels = records.items[LEVELS_RECORD];
    bundle->path = arena_print(arena, "%s", path);
    bundle->levels = arena_string(arena, levels.data, levels.length);
    for (int i = FIRST_KEY; i < records.count; i += 2)
        add(bundle, records.items[i], records.items[i + 1]);
}

void bundle_write(Arena *arena, const Bundle *bundle, const char *path) {
    Records records = {0};
    PUSH(arena, records, bytes_of(FORMAT));
    PUSH(arena, records, bytes_of(BUILD_NAME));
    PUSH(arena, records, bytes_of(bundle->levels));
    EACH (const Bytes, record, bundle->records)
        PUSH(arena, records, *record);
    Bytes bytes = records_pack(arena, FIRST_LINE, records);
    int error = path_replace(CURRENT_DIRECTORY, path, bytes.data, bytes.length, false);
    if (error)
        fail_on_file(path, error);
}
