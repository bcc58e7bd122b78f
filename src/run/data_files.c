// The files beside an ONNX model that hold its weights. The model names them, so it must not be
// able to reach anything outside its own folder, neither by ".." nor through a symbolic link.
#include "run/data_files.h"

#include "graph/names.h"

#include <string.h>

// Each mapped file keeps a descriptor open. A model may have a file for each weight, so those that
// are small, or come after very many others, are copied.
enum { SMALLEST_MAPPED = 64 << 10, MOST_MAPPED = 256 };

// ---- Where a file may be ----

// The path up to and with its last slash.
static const char *folder_of(Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    return arena_string(arena, path, slash ? (size_t)(slash + 1 - path) : 0);
}

static const char *resolve(Arena *arena, const char *who, const char *path) {
    char real[REAL_PATH_BYTES];
    int error = path_resolve(path, real);
    if (error)
        fail(TENON_ERROR_IO, "%s, which cannot be opened: %s; keep it beside the model", who,
             strerror(error));
    return arena_print(arena, "%s", real);
}

// In Hugging Face's cache, all that is under CACHE/REPOSITORY/snapshots is a link, which leads to
// CACHE/REPOSITORY/blobs or on to CACHE/blobs.
static bool is_among_blobs(Arena *arena, const char *folder, const char *path) {
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
        const char *repository = arena_string(arena, folder, (size_t)(at - folder));
        if (starts_with(path, arena_print(arena, "%s/blobs/", repository)) ||
            starts_with(path, arena_print(arena, "%sblobs/", folder_of(arena, repository))))
            return true;
    }
    return false;
}

static _Noreturn void refuse_place(const char *who, const char *why) {
    fail(TENON_ERROR_UNSUPPORTED, "%s, which %s; Tenon reads only files within that folder", who,
         why);
}

// The first two tests look at no file, so that a model cannot find out what else exists.
static const char *checked_path(Arena *arena, const char *model, const char *location,
                                const char *who) {
    if (*location == '/')
        refuse_place(who, "is an absolute path, not one in the model's folder");
    if (strstr(arena_print(arena, "/%s/", location), "/../"))
        refuse_place(who, "leaves the model's folder");
    const char *given = folder_of(arena, model);
    const char *real = resolve(arena, who, arena_print(arena, "%s.", given));
    const char *folder = arena_print(arena, "%s/", strcmp(real, "/") ? real : "");
    const char *path = resolve(arena, who, arena_print(arena, "%s%s", folder, location));
    if (!starts_with(path, folder) && !(is_among_blobs(arena, folder, path) &&
                                        is_among_blobs(arena, folder, resolve(arena, who, model))))
        refuse_place(who, "is no file in the model's folder, or is a link that leads out of it");
    return path;
}

// ---- Opening ----

static int open_file(DataFiles *all, const char *path, const char *who) {
    FileFacts facts;
    if (path_regular_facts(CURRENT_DIRECTORY, path, &facts) != 0)
        fail(TENON_ERROR_IO, "%s, which is not an ordinary file", who);
    DataFile *data = NEW(all->arena, DataFile, 1);
    data->path = arena_print(all->arena, "%s", path);
    PUSH(all->arena, all->files, data);
    model_file_open(&data->file, all->arena, path,
                    facts.bytes >= SMALLEST_MAPPED && all->mapped_count < MOST_MAPPED);
    all->mapped_count += data->file.is_mapped;
    return all->files.count - 1;
}

// Several locations may lead to one file. Real paths are absolute and locations are not, so one
// table holds both.
Bytes data_files_find(void *files, Arena *scratch, const char *location, const char *who) {
    DataFiles *all = files;
    int place = *location == '/' ? NONE : name_find(&all->places, location);
    if (place == NONE) {
        const char *path = checked_path(scratch, all->model_path, location, who);
        place = name_find(&all->places, path);
        place = place == NONE ? open_file(all, path, who) : place;
        *name_place(all->arena, &all->places, path) = place;
        *name_place(all->arena, &all->places, location) = place;
    }
    return (Bytes){all->files.items[place]->file.bytes, all->files.items[place]->file.length};
}

void data_files_join(const DataFiles *all, Originals *originals) {
    for (int i = 0; i < all->files.count; i++) {
        DataFile *data = all->files.items[i];
        if (!data->file.is_mapped)
            continue;
        originals_open(&data->originals, data->file.pages, data->file.length, true);
        originals = originals->next = &data->originals;
    }
}

Status data_files_check(const DataFiles *all) {
    for (int i = 0; i < all->files.count; i++) {
        Status status = model_file_check(&all->files.items[i]->file, all->files.items[i]->path);
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

void data_files_close(DataFiles *all) {
    for (int i = 0; i < all->files.count; i++)
        model_file_close(&all->files.items[i]->file);
}
