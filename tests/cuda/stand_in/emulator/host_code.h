// Compiles a kernel's source for the host, through a cache on disk.
#pragma once

#include "emulator.h"

// NULL after a complaint. `file` gets the path of a copy of the source, which the caller frees.
const EmulatedKernel *load_host_code(const char *source, const char *name, char **file);
