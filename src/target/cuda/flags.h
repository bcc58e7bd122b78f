// How a kernel tells of a failed check without making the CPU wait: it sets a byte of the CPU's
// memory that every GPU can write. The bytes belong to the process and are never freed, since a
// captured CUDA graph may use one long after its model has gone.
#pragma once

#include "target/cuda/gpu.h"

// As Target's find_flag and check_flags. Call the first where forks wait (os/locks.h).
void *flags_find(Device device, Status status, const char *message, bool is_for_cpu);
Status flags_check(void);
