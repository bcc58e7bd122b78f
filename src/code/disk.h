// The disk cache: bytes by key, shared by the processes of one user. It holds code, so it is used
// only where nobody else could have written. It is disposable: whatever goes wrong is a miss, and a
// directory that cannot be used gets one warning. These fail only for want of memory.
#pragma once

#include "base/text.h"

// The data is NULL on a miss. Each build of Tenon has its own keys.
Bytes disk_read(Arena *arena, Bytes key);
void disk_write(Arena *arena, Bytes key, Bytes value);

// Where it is and how large it may grow, or why it is off.
void disk_describe(Text *text);
