// JSON, parsed by Jansson.
#pragma once

#include "base/text.h"

#include <jansson.h>

// Runs `body` with Jansson allocating from the arena. Any call of Jansson that allocates needs
// this.
void with_json_arena(Arena *arena, void (*body)(void *context), void *context);

// The document lives in the arena, and is not released. NULL, with `error` set, if the text is not
// JSON.
const json_t *parse_json(Arena *arena, Bytes text, json_error_t *error);
const char *print_json(Arena *arena, const json_t *value);
