// Names generated code for Linux's `perf`, which looks for /tmp/perf-PID.map.
#pragma once

#include <stddef.h>

// Does nothing unless TENON_PERF_MAP is 1. If the map cannot be written, it warns once.
void perf_map_add(const void *code, size_t bytes, const char *name);
