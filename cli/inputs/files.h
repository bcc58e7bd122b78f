// The files of tensors that inputs name. Each is read once, so it may be a pipe, and the values
// that these functions give last until the command ends. Give a model copies of them.
#pragma once

#include "tenon.h"

// Whether the text is a file's name, or FILE:NAME for one tensor in a file.
bool file_is_named(const char *text);

// A tensor, or a dict of them by name. Dies if it cannot be read.
const tenon_value *file_read(const char *text);
// One tensor of a file that cannot be read whole, as when it has an array of strings too. NULL for
// any other file.
const tenon_value *file_read_despite_others(const char *path, const char *name);

// Adds a heading, and a line for each tensor of such a dict, as text_append does.
void describe_file(char **text, const char *path, const tenon_value *tensors);
