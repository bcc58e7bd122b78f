// Loads files of tensors, and keeps them.
#include "inputs/files.h"

#include "errors.h"
#include "system.h"
#include "text.h"
#include "values.h"

#include <stdlib.h>
#include <string.h>

typedef struct Loaded {
    char *text;
    tenon_value *value;
} Loaded;

static Loaded *loaded;
static size_t loaded_count;

// The length of the longest start of the text that names a file, and that a colon or nothing
// follows. Both a path and a tensor's name may hold colons. 0 if there is none.
static size_t path_length(const char *text) {
    char *path = copy_text(text);
    while (*path && !file_exists(path)) {
        char *colon = strrchr(path, ':');
        *(colon ? colon : path) = '\0';
    }
    size_t length = strlen(path);
    free(path);
    return length;
}

bool file_is_named(const char *text) {
    return path_length(text) > 0;
}

static tenon_status load(tenon_value *value, const char *text) {
    size_t length = path_length(text);
    if (!length || !text[length])
        return tenon_value_load_tensors(value, text, NULL);
    char *path = copy_text(text);
    path[length] = '\0';
    tenon_status status = tenon_value_load_tensors(value, path, text + length + 1);
    free(path);
    return status;
}

static const tenon_value *fetch(const char *text, bool may_fail) {
    for (size_t i = 0; i < loaded_count; i++)
        if (equal(loaded[i].text, text))
            return loaded[i].value;
    tenon_value *value = value_new();
    tenon_status status = load(value, text);
    if (status != TENON_OK && may_fail) {
        tenon_value_destroy(value);
        return NULL;
    }
    check(status);
    loaded = resize(loaded, loaded_count + 1, sizeof *loaded);
    loaded[loaded_count++] = (Loaded){copy_text(text), value};
    return value;
}

const tenon_value *file_read(const char *text) {
    return fetch(text, false);
}

const tenon_value *file_read_despite_others(const char *path, const char *name) {
    if (!is_regular_file(path) || fetch(path, true))
        return NULL;
    char *text = text_new("%s:%s", path, name);
    const tenon_value *tensor = fetch(text, true);
    free(text);
    return tensor;
}

void describe_file(char **text, const char *path, const tenon_value *tensors) {
    // A checkpoint that is given by mistake has hundreds.
    enum { MOST_SHOWN = 20 };
    size_t count = tenon_value_count(tensors);
    text_append(text, "\n%s has:%s", path, count ? "" : " nothing");
    for (size_t i = 0; i < (count < MOST_SHOWN ? count : MOST_SHOWN); i++) {
        text_append(text, "\n  %s : ", tenon_value_string(tenon_value_key(tensors, i)));
        describe_tensor(text, tenon_value_item(tensors, i));
    }
    if (count > MOST_SHOWN)
        text_append(text, "\n  and %zu more", count - MOST_SHOWN);
}
