// /proc/self/cgroup gives the process's group in each hierarchy, and /proc/self/mountinfo the
// directories where those hierarchies are. A machine may have both versions of cgroups at once.
#include "os/cpus.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum Version { VERSION_1, VERSION_2 } Version;

typedef struct Mount {
    Version version;
    const char *group; // the one whose files are in the directory; a container's is its own
    const char *directory;
} Mount;

static FILE *open_in(const char *directory, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", directory, name);
    return length < PATH_MAX ? fopen(path, "re") : NULL;
}

// ---- Quotas ----

static int64_t tighter(int64_t limit, int64_t other) {
    return other < limit ? other : limit;
}

// The number at this place in the file's line, or 0 if there is none, as in "max 100000".
static int64_t read_number(const char *directory, const char *name, int place) {
    FILE *file = open_in(directory, name);
    if (!file)
        return 0;
    char line[64];
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    if (!rest)
        return 0;
    int64_t number = 0;
    for (int i = 0; i <= place; i++)
        number = strtoll(rest, &rest, 10);
    return number;
}

static int64_t limit_of_group(const char *directory, Version version) {
    int64_t quota = version == VERSION_2 ? read_number(directory, "cpu.max", 0)
                                         : read_number(directory, "cpu.cfs_quota_us", 0);
    int64_t period = version == VERSION_2 ? read_number(directory, "cpu.max", 1)
                                          : read_number(directory, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

// The path from `ancestor` down to `group`, or NULL. A group outside the process's cgroup namespace
// has a name that starts with "/..".
static const char *path_below(const char *ancestor, const char *group) {
    size_t length = strcmp(ancestor, "/") == 0 ? 0 : strlen(ancestor);
    if (strncmp(group, ancestor, length) != 0)
        return NULL;
    const char *path = group + length;
    return (*path == '/' || *path == '\0') && strncmp(path, "/..", 3) != 0 ? path : NULL;
}

static int64_t limit_with_ancestors(const char *root, const Mount *mount, const char *group) {
    const char *path = path_below(mount->group, group);
    char directory[PATH_MAX];
    if (!path || snprintf(directory, PATH_MAX, "%s%s%s", root, mount->directory, path) >= PATH_MAX)
        return INT_MAX;
    const char *top = directory + strlen(root) + strlen(mount->directory);
    int64_t limit = limit_of_group(directory, mount->version);
    for (char *slash; (slash = strrchr(top, '/'));) {
        *slash = '\0';
        limit = tighter(limit, limit_of_group(directory, mount->version));
    }
    return limit;
}

// ---- Finding the groups ----

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ",\n"), "cpu") == 0)
            return true;
    return false;
}

// A line is "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2.
static int64_t limit_in_mount(const char *root, const Mount *mount) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return INT_MAX;
    int64_t limit = INT_MAX;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (mount->version == VERSION_2 ? !*controllers : lists_cpu(controllers)))
            limit = limit_with_ancestors(root, mount, group);
    }
    free(line);
    fclose(file);
    return limit;
}

// In a mount's paths, spaces and backslashes are a backslash and three octal digits.
static char *unescape(char *path) {
    for (char *at = strchr(path, '\\'); at; at = strchr(at + 1, '\\')) {
        if (strspn(at + 1, "01234567") < 3)
            break;
        *at = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return path;
}

// A line is "33 32 0:30 GROUP DIRECTORY rw,relatime shared:9 - TYPE cgroup rw,cpu,cpuacct", with
// any number of fields before the dash. Returns whether it is a hierarchy that can limit the CPU.
static bool parse_mount(char *line, Mount *mount) {
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    char *group = strsep(&line, " ");
    char *directory = strsep(&line, " ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    bool is_version_2 = strcmp(type, "cgroup2") == 0;
    if (!directory || !(is_version_2 || (strcmp(type, "cgroup") == 0 && lists_cpu(tail))))
        return false;
    *mount = (Mount){is_version_2 ? VERSION_2 : VERSION_1, unescape(group), unescape(directory)};
    return true;
}

int cgroup_cpu_limit(const char *root) {
    FILE *file = open_in(root, "proc/self/mountinfo");
    if (!file)
        return INT_MAX;
    int64_t limit = INT_MAX;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        Mount mount;
        if (parse_mount(line, &mount))
            limit = tighter(limit, limit_in_mount(root, &mount));
    }
    free(line);
    fclose(file);
    return (int)limit;
}
