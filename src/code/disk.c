// An entry is the file `h/hash`, where `h` is the first digit of the hash of its key. Each of the
// sixteen folders has its share of the size limit, so a write has only one of them to look through.
// Processes take no locks: an entry appears whole, by renaming, and anyone may delete one.
#include "code/disk.h"

#include "base/log.h"
#include "code/records.h"
#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FIRST_LINE "Tenon cache entry\n"

enum {
    DEFAULT_MIB = 128,
    FOLDERS = 16,
    HASH_DIGITS = 32,
    BLOCK_BYTES = 4096,     // sizes are rounded up to this, as on the disk
    REFRESH_SECONDS = 3600, // a read makes an entry the newest, if it is older than this
};

// One read or write. The directory is opened anew each time, so a user may delete or move it at any
// moment.
typedef struct Visit {
    Arena *arena;
    Bytes key;
    Bytes value;
    const char *path;
    const char *refusal; // why the cache cannot be used; NULL if it can, or was turned off
    int64_t limit;
    File directory;
    FileListing *folder;
} Visit;

// ---- The directory ----

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static void find_path(Visit *v) {
    const char *shared = variable("XDG_CACHE_HOME");
    const char *named = variable("TENON_CACHE_DIR");
    // No shell expands the tilde of a variable that a Dockerfile or a systemd unit sets.
    if (named && !strncmp(named, "~/", 2) && variable("HOME"))
        v->path = arena_print(v->arena, "%s%s", variable("HOME"), named + 1);
    else if (named)
        v->path = named;
    else if (shared && *shared == '/')
        v->path = arena_print(v->arena, "%s/tenon", shared);
    else if (variable("HOME"))
        v->path = arena_print(v->arena, "%s/.cache/tenon", variable("HOME"));
    else
        v->refusal = "neither XDG_CACHE_HOME nor HOME is set";
}

static void find_limit(Visit *v) {
    const char *asked = variable("TENON_CACHE_MIB");
    char *end = NULL;
    int64_t mebibytes = asked ? strtoll(asked, &end, 10) : DEFAULT_MIB;
    if (asked && (*end || mebibytes < 0 || mebibytes > INT32_MAX))
        v->refusal = arena_print(
            v->arena, "TENON_CACHE_MIB is \"%s\", not a whole number of MiB below 2^31", asked);
    else if (HAS_KERNEL_FILES)
        v->limit = mebibytes << 20;
}

// As `mkdir -p` does. Whatever is in the way shows when the directory is opened.
static int make_directories(Visit *v) {
    int error = 0;
    for (size_t end = 1; v->path[end - 1]; end++)
        if (!v->path[end] || v->path[end] == '/')
            error = path_make_directory(CURRENT_DIRECTORY, arena_string(v->arena, v->path, end));
    return error;
}

static bool is_private(const FileFacts *facts) {
    return facts->owner == process_user() && !facts->others_can_write;
}

static void refuse(Visit *v, const char *why) {
    v->refusal = arena_print(v->arena, "%s: %s", v->path, why);
}

static bool open_directory(Visit *v) {
    find_limit(v);
    if (v->limit)
        find_path(v);
    if (!v->path)
        return false;
    FileFacts facts;
    int making_error = path_facts(CURRENT_DIRECTORY, v->path, &facts) ? make_directories(v) : 0;
    int error = path_open(CURRENT_DIRECTORY, v->path, OPEN_DIRECTORY, &v->directory);
    if (!error)
        error = file_facts(v->directory, &facts);
    if (error)
        refuse(v, strerror(making_error ? making_error : error));
    else if (facts.owner != process_user())
        refuse(v, "it belongs to another user");
    else if (!is_private(&facts))
        refuse(v, "others can write to it (chmod go-w mends that)");
    return !v->refusal;
}

static void visit(Visit *v, void (*body)(void *), bool warns) {
    v->directory = NO_FILE;
    Status status = attempt(body, v);
    listing_close(v->folder);
    file_close(v->directory);
    must(status);
    if (v->refusal && warns)
        log_warning_once(arena_print(v->arena,
                                     "kernels are not kept on disk: %s. Set TENON_CACHE_DIR to a "
                                     "directory of your own, or TENON_CACHE_MIB to 0",
                                     v->refusal));
}

// ---- Entries ----

// The file for the key. It also puts the build's name in front of `v->key`, so that no build reads
// another's code.
static const char *entry_path(Visit *v) {
    Text key = {.arena = v->arena};
    text_print(&key, "%s ", BUILD_NAME);
    text_append(&key, v->key.data, v->key.length);
    v->key = text_bytes(&key);
    const char *hash = hash_text(v->arena, v->key);
    return arena_print(v->arena, "%c/%s", *hash, hash);
}

static void read_entry(void *context) {
    Visit *v = context;
    if (!open_directory(v))
        return;
    const char *path = entry_path(v);
    Bytes bytes;
    FileFacts facts;
    Records records = {0};
    if (read_whole_file(v->arena, v->directory, path, &bytes, &facts) != 0 || !is_private(&facts) ||
        !records_unpack(v->arena, FIRST_LINE, bytes, &records) || records.count != 2 ||
        records.items[0].length != v->key.length ||
        memcmp(records.items[0].data, v->key.data, v->key.length) != 0)
        return;
    v->value = records.items[1];
    if (time(NULL) - facts.modified.tv_sec > REFRESH_SECONDS)
        path_touch(v->directory, path);
}

typedef struct EntryFile {
    const char *path;
    struct timespec modified;
    int64_t bytes;
} EntryFile;

static int compare_ages(const void *left, const void *right) {
    struct timespec a = ((const EntryFile *)left)->modified;
    struct timespec b = ((const EntryFile *)right)->modified;
    int64_t later = a.tv_sec != b.tv_sec ? a.tv_sec - b.tv_sec : a.tv_nsec - b.tv_nsec;
    return (later > 0) - (later < 0);
}

// Deletes the oldest files until the folder is within its share. Only names that start with a hash
// count: entries, and temporary files left by writers that were killed. Others are not Tenon's.
static void trim_folder(Visit *v, const char *folder) {
    v->folder = listing_open(v->directory, folder);
    if (!v->folder)
        return;
    ARRAY(EntryFile) files = {0};
    int64_t total = 0;
    FileFacts facts;
    for (const char *name; (name = listing_next(v->folder, &facts));) {
        if (strspn(name, "0123456789abcdef") != HASH_DIGITS)
            continue;
        EntryFile file = {arena_print(v->arena, "%s/%s", folder, name), facts.modified,
                          (facts.bytes + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES};
        PUSH(v->arena, files, file);
        total += file.bytes;
    }
    int64_t share = v->limit / FOLDERS;
    if (!files.count || total <= share)
        return;
    qsort(files.items, (size_t)files.count, sizeof(EntryFile), compare_ages);
    EACH (const EntryFile, file, files) {
        path_delete(v->directory, file->path);
        total -= file->bytes;
        if (total <= share)
            return;
    }
}

static void write_entry(void *context) {
    Visit *v = context;
    if (!open_directory(v))
        return;
    const char *path = entry_path(v);
    const char *folder = arena_string(v->arena, path, 1);
    Bytes both[] = {v->key, v->value};
    Bytes bytes = records_pack(v->arena, FIRST_LINE, (Records){both, .count = 2});
    int error = path_make_directory(v->directory, folder);
    if (!error)
        error = replace_file(v->arena, v->directory, path, bytes, OPEN_NEW_PRIVATE);
    // Another process may have deleted the temporary file, or the whole cache.
    if (error && error != ENOENT)
        refuse(v, strerror(error));
    else
        trim_folder(v, folder);
}

Bytes disk_read(Arena *arena, Bytes key) {
    Visit v = {arena, .key = key};
    visit(&v, read_entry, true);
    return v.value;
}

void disk_write(Arena *arena, Bytes key, Bytes value) {
    visit(&(Visit){arena, key, .value = value}, write_entry, true);
}

static void look(void *context) {
    open_directory(context);
}

void disk_describe(Text *text) {
    Visit v = {.arena = text->arena};
    visit(&v, look, false);
    if (v.refusal)
        text_print(text, "off (%s)", v.refusal);
    else if (v.limit)
        text_print(text, "%s, up to %" PRId64 " MiB", v.path, v.limit >> 20);
    else
        text_print(text, "off");
}
