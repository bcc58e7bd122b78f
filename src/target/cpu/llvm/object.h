// Turns an ELF object file that has no undefined symbols into code that can be called.
#pragma once

#include "base/arena.h"

// Machine code and its constants, which work at the start of any page.
typedef struct Image {
    const char *bytes;
    size_t length;
    size_t entry;
} Image;

// The object is trusted, aligned for any type, and for either architecture. These fail with
// TENON_ERROR_UNSUPPORTED.
Image object_link(Arena *arena, const char *object, size_t length, const char *entry);
// Copies the image into executable memory, which is never writable and executable at once.
void *image_map(Image image);
