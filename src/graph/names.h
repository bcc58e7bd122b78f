// Tests and tables for names, such as those of operators, types and an archive's entries.
#pragma once

#include "base/table.h"

#include <stdbool.h>

bool starts_with(const char *name, const char *prefix);
// The rest of the name, or NULL if it does not start so.
const char *after_prefix(const char *name, const char *prefix);
// A copy of what lies between the two, or NULL if the name does not start and end so.
const char *name_between(Arena *arena, const char *name, const char *prefix, const char *suffix);
// `names` is a list with a space before and after each name.
bool is_listed(const char *names, const char *name);

// table_find and table_place, for a table whose keys are names.
int name_find(const Table *table, const char *name);
int *name_place(Arena *arena, Table *table, const char *name);
