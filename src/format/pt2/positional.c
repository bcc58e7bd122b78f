// Finds which arguments of an older file's node go by position.
#include "format/pt2/positional.h"

#include "ops/table/schema.h"

#include <limits.h>
#include <string.h>

static bool has_all(const Schema *row, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (schema_find(row, names[i], strlen(names[i])) == NONE)
            return false;
    return true;
}

// How many of the first arguments stand where the row has parameters of their names.
static int count_in_place(const Schema *row, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (i == row->first_keyword || schema_find(row, names[i], strlen(names[i])) != i)
            return i;
    return count;
}

// Any row with all the names may be the one that the call means, so the count must suit each.
int count_positional(RowFinder *finder, const char *kind, const char *const *names, int count) {
    const Overloads *rows = find_overloads(finder, kind);
    int fewest = INT_MAX;
    EACH (const Schema, row, rows->schemas)
        if (has_all(row, names, count))
            fewest = (int)min_int(fewest, count_in_place(row, names, count));
    return fewest == INT_MAX ? 1 : fewest;
}
