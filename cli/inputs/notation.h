// Values as the command line writes them, and made-up ones.
#pragma once

#include "inputs/ranges.h"
#include "tenon.h"

// The lowest and the highest.
typedef struct Integers {
    int first;
    int last;
} Integers;

typedef struct Reader {
    const char *name; // of the model's input, for messages
    const char *type;
    unsigned short seed[3]; // for erand48, whose sequence POSIX fixes on every machine
    Integers integers;      // what made-up tensors of integers hold
    bool made_up_integers;
    bool chose_sizes; // of a made-up tensor, where the file leaves them open
    Ranges *ranges;   // NULL for a command that takes none
} Reader;

// Whether the type is `item`, such as "int", or a list or an optional of those.
bool is_made_of(const char *type, const char *item);
bool wants_strings(const char *type);

// Whether the text stands for a file that exists, or for a tensor in one.
bool is_file(const char *text);

void read_value(Reader *reader, tenon_value *value, const char *text);

void make_up_tensor(Reader *reader, tenon_value *value, tenon_dtype dtype, int rank,
                    const int64_t *sizes);
