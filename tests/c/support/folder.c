#include "folder.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int make_folder(void **path) {
    *path = strdup("/tmp/tenon-test-XXXXXX");
    return *path && mkdtemp(*path) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int remove_folder(void **path) {
    int result = nftw(*path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*path);
    return result;
}
