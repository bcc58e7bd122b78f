#include "graph/names.h"

#include <string.h>

bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

const char *after_prefix(const char *name, const char *prefix) {
    return starts_with(name, prefix) ? name + strlen(prefix) : NULL;
}

const char *name_between(Arena *arena, const char *name, const char *prefix, const char *suffix) {
    const char *rest = after_prefix(name, prefix);
    if (!rest || strlen(rest) < strlen(suffix))
        return NULL;
    size_t length = strlen(rest) - strlen(suffix);
    return strcmp(rest + length, suffix) ? NULL : arena_string(arena, rest, length);
}

bool is_listed(const char *names, const char *name) {
    size_t length = strlen(name);
    if (!names || !length)
        return false;
    for (const char *at = strstr(names + 1, name); at; at = strstr(at + 1, name))
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

int name_find(const Table *table, const char *name) {
    return table_find(table, name, strlen(name));
}

int *name_place(Arena *arena, Table *table, const char *name) {
    return table_place(arena, table, name, strlen(name));
}
