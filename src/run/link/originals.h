// The *originals* are the bytes of a model's file, in which its weights lie. This gives their
// memory back to the system while nothing needs it.
//
// A mapped file's pages are simply dropped, since they come back when they are read. In a private
// copy, a range of bytes may be given a *substitute* from which it can be made again, such as a
// packed weight. The pages that lie wholly inside the range are then *away*: they take no memory,
// and touching them ends the process. So whoever wants a weight's bytes must say so here first.
//
// Once the model has been loaded, all of this needs the lock of its Shared. Addresses outside the
// file are ignored.
#pragma once

#include "base/cache.h"
#include "base/datum/datum.h"

// A zeroed one has no bytes.
typedef struct Originals {
    char *start;
    size_t length;
    bool is_mapped;
    int readers;       // while there are any, nothing goes away
    size_t bytes_read; // the sum of the ranges asked for, which its owner may reset

    struct Replacement **pages; // of a private copy: the replacement that each lies within
    bool *is_kept;              // by page
    struct Replacement *due;    // a list of those whose pages are to go away
    size_t first_read;          // of a mapped file: what has been read since it was last dropped
    size_t last_read;
    struct Originals *next; // a further file of the model, which is mapped; or NULL
} Originals;

// Any of these may unwind, except for originals_close and originals_settle.

// `start` is the first of whole pages that hold only the file.
void originals_open(Originals *o, void *start, size_t length, bool is_mapped);
void originals_close(Originals *o);

// ---- Wanting bytes ----

// They stay until originals_settle.
void originals_restore(Originals *o, Bytes range);
// They stay for good.
void originals_keep(Originals *o, Bytes range);
// The same for every tensor in a constant, with all of its storage.
void originals_keep_constant(Originals *o, const Datum *constant);
// Copies all from the byte `first` on, and keeps nothing.
void originals_copy(Originals *o, size_t first, char *to);

// ---- Doing without them ----

typedef struct Substitute {
    // Writes all the bytes of the range.
    Status (*restore)(Bytes recipe, char *start, size_t length);
    Bytes recipe; // is copied, and is then aligned for any type
    Held needs;   // values of caches that the recipe uses, which are held with it
} Substitute;

// The range must be in memory now. Nothing happens if it is too small, if any of it is kept, or if
// it overlaps another range that has a substitute. The same range gives up its earlier one.
void originals_replace(Originals *o, Bytes range, const Substitute *substitute);
// Whether originals_replace could do anything for the range.
bool originals_can_replace(const Originals *o, Bytes range);
// Unless there are readers, gives back the pages of all that is replaced, or of a mapped file.
void originals_settle(Originals *o);
