#include "system.h"

#include "errors.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// The first word after `heading` in the text of tenon_describe_system. The caller frees it.
static char *first_word(const char *heading) {
    char *text;
    check(tenon_describe_system(&text));
    const char *line = strstr(text, heading);
    char *word = copy_text(line ? line + strlen(heading) : "");
    word[strcspn(word, " ,;\n")] = '\0';
    tenon_text_free(text);
    return word;
}

char *system_cpu_level(void) {
    return first_word("\ncpu: ");
}

bool system_has_code_generator(void) {
    char *library = first_word("\ncode generator: ");
    bool has = strcmp(library, "none") != 0;
    free(library);
    return has;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// ---- Files ----

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool is_directory(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

intmax_t file_bytes(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        die("%s: %s", path, strerror(errno));
    return facts.st_size;
}

void check_can_create(const char *path) {
    char *copy = copy_text(path);
    if (access(dirname(copy), W_OK) != 0)
        die("cannot write %s: %s", path, strerror(errno));
    free(copy);
}

// As `mkdir -p` does. If a file is in the way, the next step that uses the path fails.
void make_directories(const char *directory) {
    char *path = copy_text(directory);
    for (size_t end = 1; directory[end - 1]; end++) {
        if (directory[end] && directory[end] != '/')
            continue;
        path[end] = '\0';
        if (mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST)
            die("cannot create the directory %s: %s", path, strerror(errno));
        path[end] = directory[end];
    }
    free(path);
}
