#include "graph/names.h"

#include <string.h>

bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

const char *after_prefix(const char *name, const char *prefix) {
    return starts_with(name, prefix) ? name + strlen(prefix) : NULL;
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
