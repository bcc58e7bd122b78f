// A line that says what a slow command is doing. It appears only on a terminal, and is erased
// afterwards. Print nothing to standard output between a beginning and its end.
#pragma once

#include <stddef.h>

// `doing`, such as "compiling", must last until the end. A thread keeps the line up to date.
void progress_begin(const char *doing, size_t parts);
// For work that is being timed. There is no thread, so the line changes only between parts.
void progress_begin_timing(const char *doing, size_t parts);
// One more of the parts is done.
void progress_advance(void);
// Does nothing if nothing has begun.
void progress_end(void);

// Erases the line, and keeps it away until the resumption, so that any thread can print a message.
void progress_suspend(void);
void progress_resume(void);
