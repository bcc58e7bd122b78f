// Answers a loader's questions about operators from the schemas that PyTorch has.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// A tenon_reads_fn, which is called with or without the GIL.
bool schema_only_reads(void *context, const char *name, size_t position, const char *keyword);
