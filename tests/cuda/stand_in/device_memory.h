// Device memory, which faults unless running work has opened it, and pinned host memory.
#pragma once

#include "streams.h"

typedef struct Range {
    uint64_t start, bytes;
} Range;

static inline bool range_holds(Range range, uint64_t address, uint64_t bytes) {
    return bytes <= range.bytes && address - range.start <= range.bytes - bytes;
}

static inline bool ranges_overlap(Range a, Range b) {
    return a.start < b.start + b.bytes && b.start < a.start + a.bytes;
}

// The device whose part of the address space this is, allocated or not. NULL for the host's.
Device *memory_owner(uint64_t address);
bool memory_is_pinned(uint64_t address);
// Whether a kernel on the device may be given this pointer. It may lie outside its buffer.
bool memory_is_addressable(const Device *device, uint64_t address);

// Opens the allocation or mapped host memory that holds all these bytes, and gives its extent if
// `whole` is not NULL. Complains if there is none that this turn may touch.
CUresult memory_open(Turn turn, uint64_t address, uint64_t bytes, Range *whole);
// Opens the allocation nearest to the address, if this turn may touch it.
void memory_open_near(Turn turn, uint64_t address);
// Closes all that is open. Complains if the slack around an allocation has been written.
CUresult memory_close(void);

// Fills with what is a NaN in every floating type and far from zero as an integer.
void fill_with_garbage(void *start, size_t bytes);
