// Tests on names, such as those of operators, types and an archive's entries.
#pragma once

#include <stdbool.h>

bool starts_with(const char *name, const char *prefix);
// The rest of the name, or NULL if it does not start so.
const char *after_prefix(const char *name, const char *prefix);
// `names` is a list with a space before and after each name.
bool is_listed(const char *names, const char *name);
