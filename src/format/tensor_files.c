// Opens a file of tensors, and tells its format by its content. A .npy file is read straight into
// its tensor. The others list their contents, and so are read into memory first.
#include "format/tensor_files.h"

#include "format/signatures.h"
#include "os/files.h"

#include <errno.h>
#include <string.h>

Status set_file_error(const char *doing, const char *path) {
    return set_error(errno == ENOMEM ? TENON_ERROR_MEMORY : TENON_ERROR_IO, "cannot %s %s: %s",
                     doing, path, strerror(errno));
}

// ---- Sources ----

size_t source_read(Source *source, void *data, size_t wanted) {
    size_t got = wanted < source->ahead.length ? wanted : source->ahead.length;
    if (got) {
        memcpy(data, source->ahead.data, got);
        source->ahead = (Bytes){source->ahead.data + got, source->ahead.length - got};
    }
    if (got == wanted || !source->stream)
        return got;
    got += fread((char *)data + got, 1, wanted - got, source->stream);
    if (ferror(source->stream))
        must(set_file_error("read", source->name));
    return got;
}

bool source_bytes_left(const Source *source, size_t *bytes) {
    *bytes = 0;
    bool is_known = !source->stream || stream_bytes_left(source->stream, bytes);
    *bytes += source->ahead.length;
    return is_known;
}

static Bytes read_all(Arena *arena, Source *source) {
    size_t length;
    if (source_bytes_left(source, &length)) {
        char *data = arena_alloc(arena, length);
        return (Bytes){data, source_read(source, data, length)};
    }
    Text all = {.arena = arena};
    char chunk[BUFSIZ];
    while ((length = source_read(source, chunk, sizeof chunk)))
        text_append(&all, chunk, length);
    return text_bytes(&all);
}

// ---- Loading ----

typedef struct Loading {
    Source source;
    const char *wanted; // the name of one tensor, or NULL
    bool takes_only_npy;
    Arena arena;
    Datum value;
} Loading;

#ifndef TENON_MODEL_FILES
void read_named_tensors(Arena *arena, const char *path, Bytes file, const char *wanted,
                        Datum *value) {
    (void)arena, (void)file, (void)wanted, (void)value;
    fail(TENON_ERROR_UNSUPPORTED,
         "%s: this build of Tenon reads only .npy files; for .npz and safetensors, build it with "
         "-DTENON_MODEL_FILES=ON",
         path);
}
#endif

static _Noreturn void refuse_other_file(Loading *l, Bytes start) {
    const char *why = describe_mistaken_file(&l->arena, start, WANTED_TENSORS);
    fail(TENON_ERROR_SYNTAX, "%s: %s", l->source.name,
         why ? why : "this is not a .npy file, nor .npz or safetensors; write one with numpy.save");
}

static void load(void *context) {
    Loading *l = context;
    const char *path = l->source.name;
    char *first = arena_alloc(&l->arena, SIGNATURE_BYTES);
    Bytes start = {first, source_read(&l->source, first, SIGNATURE_BYTES)};
    l->source.ahead = start;
    if (!start.length)
        fail(TENON_ERROR_SYNTAX, "%s: the file is empty", path);
    if (is_npy(start) && l->wanted)
        fail(TENON_ERROR_INDEX, "%s: a .npy file has one array, with no name, so no '%s'", path,
             l->wanted);
    if (is_npy(start))
        read_npy(&l->arena, &l->source, &l->value);
    else if (!is_zip(start) && !is_safetensors(start))
        refuse_other_file(l, start);
    else if (l->takes_only_npy)
        fail(TENON_ERROR_SYNTAX, "%s: this is %s; read its tensors with tenon_value_load_tensors",
             path, is_zip(start) ? "a zip file, as a .npz is" : "a safetensors file");
    else
        read_named_tensors(&l->arena, path, read_all(&l->arena, &l->source), l->wanted, &l->value);
}

static Status load_into(Datum *value, const char *path, Loading loading) {
    loading.source = (Source){path, .stream = fopen(path, "rbe")};
    if (!loading.source.stream)
        return set_file_error("open", path);
    Status status = attempt(load, &loading);
    if (status == TENON_OK)
        datum_assign(value, &loading.value);
    datum_clear(&loading.value);
    arena_free(&loading.arena);
    fclose(loading.source.stream);
    return status;
}

tenon_status tenon_value_load_npy(tenon_value *value, const char *path) {
    NOT_NULL(value, path);
    return load_into(value, path, (Loading){.takes_only_npy = true});
}

tenon_status tenon_value_load_tensors(tenon_value *value, const char *path, const char *name) {
    NOT_NULL(value, path);
    return load_into(value, path, (Loading){.wanted = name});
}
