// The library's only output: warnings, and the dumps that TENON_DUMP asks for.
#pragma once

#include "base/text.h"

void log_warning(const char *message);
// Gives each distinct message only once in a process.
void log_warning_once(const char *message);

// Whether TENON_DUMP, a list with commas, names this stage or is "all".
bool dump_wanted(const char *stage);
bool dumps_are_on(void);
void dump(Arena *arena, const char *stage, const char *body);
