// Memory for tensors that come and go with each call, such as its results. malloc gives a large
// block back to the system, and the next call then takes longer to fault it in than to fill it. So
// the last few that were released are kept, for any thread to take.
#pragma once

#include <stddef.h>

// Aligned as a tensor is, and uninitialised. NULL if there is no memory.
void *buffer_take(size_t bytes);
void buffer_give(void *buffer);
// Frees those that are kept.
void buffers_trim(void);
