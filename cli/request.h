// What the command line asks for.
#pragma once

#include "tenon.h"

#include <stdbool.h>
#include <stddef.h>

// One bit each, so that a command can list those it takes. They start above every character, which
// is what getopt_long returns for anything else.
typedef enum Flag {
    FLAG_INPUT = 1 << 8,
    FLAG_OUTPUT = 1 << 9,
    FLAG_STRICT = 1 << 10,
    FLAG_NO_FUSE = 1 << 11,
    FLAG_THREADS = 1 << 12,
    FLAG_KERNELS = 1 << 13,
    FLAG_ROUNDS = 1 << 14,
    FLAG_PATTERN = 1 << 15,
    FLAG_REPLACEMENT = 1 << 16,
    FLAG_CONSTANT = 1 << 17,
    FLAG_HELP = 1 << 18,
    FLAG_METHOD = 1 << 19,
    FLAG_BUNDLE = 1 << 20,
    FLAG_EXACT_SHAPES = 1 << 21,
    FLAG_CPU = 1 << 22,
    FLAG_AND = 1 << 23,
    FLAG_CODE = 1 << 24,
    FLAG_PICTURE = 1 << 25,
    FLAG_NO_FREEZE = 1 << 26,
    FLAG_MMAP = 1 << 27
} Flag;

// The values of a flag that may be repeated.
typedef struct Words {
    const char **items;
    size_t count;
} Words;

// A method, and its arguments as they were written.
typedef struct Call {
    const char *method;
    Words inputs;
} Call;

// Strings point into argv. What was not given is zero.
typedef struct Request {
    const char *file;
    Call *calls; // one, and one more for each --and
    size_t call_count;
    const char *output;
    bool strict;
    bool no_fuse;
    bool no_freeze;
    bool mmap;
    int threads;
    const char *bundle;
    bool has_exact_shapes;
    int exact_shapes;
    Words cpus;
    tenon_detail detail;
    int rounds;
    const char *pattern;
    const char *replacement;
    Words constants;
    bool help;
} Request;

// words[0] is the command's name. Dies at a flag that is not in `allowed`.
Request request_parse(int count, char **words, int allowed);
void request_free(Request *request);
