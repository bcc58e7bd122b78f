// What the command asks of this machine. All its calls to the operating system are here.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// These two ask the library, which loads LLVM. The caller frees the level, such as "x86-64-v3".
char *system_cpu_level(void);
bool system_has_code_generator(void);

// Seconds since some fixed moment.
double now(void);

bool file_exists(const char *path);
bool is_directory(const char *path);
bool is_regular_file(const char *path); // not a pipe, say
bool is_same_file(const char *path, const char *other);

// These die if they fail.
intmax_t file_bytes(const char *path);
void check_can_create(const char *path);
void make_directories(const char *directory);

// The width of the terminal on standard error. 0 if there is none, if it cannot erase a line, or if
// the command is running in its background.
int terminal_columns(void);
// From now on, a signal that ends the command first writes this to that terminal.
void write_when_interrupted(const char *text);

// Calls `tick` on a thread of its own every so many seconds, until it is stopped. There is one
// ticker. If no thread can be had, it never ticks.
void ticker_start(void (*tick)(void), double seconds);
void ticker_stop(void);
