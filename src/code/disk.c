// An entry is the file `h/hash`, where `h` is the first digit of the hash of its key. Each of the
// sixteen folders has its share of the size limit, so a write has only one of them to look through.
// Processes take no locks: an entry appears whole, by renaming, and anyone may delete one.
#include "code/disk.h"

#include "base/log.h"
#include "code/records.h"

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

static bool is_private(const FileFacts *facts) {
    return facts->is_own && !facts->others_can_write;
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
    int error = path_open(CURRENT_DIRECTORY, v->path, OPEN_DIRECTORY, &v->directory);
    if (error) {
        error = path_make_directories(CURRENT_DIRECTORY, v->path);
        if (!error)
            error = path_open(CURRENT_DIRECTORY, v->path, OPEN_DIRECTORY, &v->directory);
    }
    FileFacts facts = {0};
    if (!error)
        error = file_facts(v->directory, &facts);
    if (error)
        refuse(v, strerror(error));
    else if (!facts.is_own)
        refuse(v, "it belongs to another user");
    else if (!is_private(&facts))
        refuse(v, "others can write to it (chmod go-w mends that)");
    return !v->refusal;
}

static void visit(Visit *v, void (*body)(void *), bool warns) {
    v->directory = NO_FILE;
    Status status = attempt(body, v);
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
        !bytes_equal(records.items[0], v->key))
        return;
    v->value = records.items[1];
    if (time(NULL) - facts.modified.tv_sec > REFRESH_SECONDS)
        path_touch(v->directory, path);
}

// Entries start with a hash, and so do temporary files left by writers that were killed. Other
// files are not Tenon's to delete.
static bool is_tenons(const char *name) {
    return strspn(name, "0123456789abcdef") == HASH_DIGITS;
}

static void write_entry(void *context) {
    Visit *v = context;
    if (!open_directory(v))
        return;
    const char *path = entry_path(v);
    const char *folder = arena_string(v->arena, path, 1);
    Bytes both[] = {v->key, v->value};
    Bytes bytes = records_pack(v->arena, FIRST_LINE, (Records){both, .count = 2});
    int error = path_make_directories(v->directory, folder);
    if (!error)
        error = path_replace(v->directory, path, bytes.data, bytes.length, true);
    // Another process may have deleted the temporary file, or the whole cache.
    if (error && error != ENOENT)
        refuse(v, strerror(error));
    else
        path_trim(v->directory, folder, is_tenons, v->limit / FOLDERS);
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
