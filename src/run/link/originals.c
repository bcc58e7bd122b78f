// A table by page says which replacement each page lies within, so that a range of any size or
// overlap finds those that it touches. A replacement remembers the checksum of its bytes, so a
// substitute that restored other bytes would be an error and not a wrong answer.
#include "run/link/originals.h"

#include "os/pages.h"

#include <stdlib.h>
#include <string.h>

enum {
    // Each range that is away costs the process two mappings, of the 65,530 that Linux allows.
    MOST_REPLACEMENTS = 12000,
    // Reading a mapped file also maps the pages around those that are read, up to this far.
    FAULT_REACH = 2 << 20
};

static _Atomic int replacements; // in the process

typedef struct Replacement {
    Bytes range;
    uint64_t checksum;
    bool is_away; // or else it is on the list of those that are due
    struct Replacement *next_due;
    Substitute substitute;
    max_align_t copies[]; // its recipe, and then its needs
} Replacement;

// ---- Pages ----

typedef struct Pages {
    size_t first;
    size_t end;
} Pages;

static size_t offset_of(const Originals *o, const char *address) {
    return (uintptr_t)address - (uintptr_t)o->start;
}

static bool is_in_file(const Originals *o, Bytes range) {
    size_t offset = offset_of(o, range.data);
    return range.length && offset < o->length && range.length <= o->length - offset;
}

static Pages pages_touched(const Originals *o, Bytes range) {
    if (!o->pages || !is_in_file(o, range))
        return (Pages){0};
    size_t offset = offset_of(o, range.data);
    return (Pages){offset / page_bytes(), (offset + range.length - 1) / page_bytes() + 1};
}

// The first may be past the end.
static Pages pages_within(const Originals *o, Bytes range) {
    size_t offset = offset_of(o, range.data);
    return (Pages){(offset + page_bytes() - 1) / page_bytes(),
                   (offset + range.length) / page_bytes()};
}

static char *start_of(const Originals *o, Pages pages) {
    return o->start + pages.first * page_bytes();
}

static size_t bytes_of(Pages pages) {
    return (pages.end - pages.first) * page_bytes();
}

static Bytes whole_file(const Originals *o) {
    return (Bytes){o->start, o->length};
}

// ---- Replacements ----

// Fletcher's: the second sum tells words apart by their places. It is as fast as memory is.
static uint64_t checksum_of(Bytes range) {
    uint64_t sum = 0;
    uint64_t sum_of_sums = 0;
    for (size_t at = 0; at + sizeof sum <= range.length; at += sizeof sum) {
        uint64_t word;
        memcpy(&word, range.data + at, sizeof word);
        sum += word;
        sum_of_sums += sum;
    }
    return sum_of_sums ^ sum >> 1;
}

static void enter(Originals *o, Bytes range, Replacement *r) {
    Pages pages = pages_within(o, range);
    for (size_t page = pages.first; page < pages.end; page++)
        o->pages[page] = r;
}

static void make_due(Originals *o, Replacement *r) {
    r->is_away = false;
    r->next_due = o->due;
    o->due = r;
}

static void forget(Originals *o, Replacement *r) {
    Replacement **link = &o->due;
    while (*link && *link != r)
        link = &(*link)->next_due;
    if (*link)
        *link = r->next_due;
    enter(o, r->range, NULL);
    held_release(&r->substitute.needs, 0);
    free(r);
    replacements--;
}

// If this fails, the pages are away as before.
static void bring_back(Originals *o, Replacement *r) {
    if (!r->is_away)
        return;
    Pages pages = pages_within(o, r->range);
    if (!pages_reopen(start_of(o, pages), bytes_of(pages)))
        fail_out_of_memory(bytes_of(pages));
    Status status =
        r->substitute.restore(r->substitute.recipe, (char *)r->range.data, r->range.length);
    if (status == TENON_OK && checksum_of(r->range) != r->checksum)
        status = set_error(TENON_ERROR_INVALID,
                           "a weight that was unpacked is not the one that was packed, so its "
                           "memory has been overwritten; load the model again");
    if (status != TENON_OK)
        pages_give_back(start_of(o, pages), bytes_of(pages));
    must(status);
    make_due(o, r);
}

// Whether they share some bytes, but not all.
static bool conflicts(Bytes a, Bytes b) {
    return a.data < b.data + b.length && b.data < a.data + a.length &&
           (a.data != b.data || a.length != b.length);
}

// Restoring writes all of a range, so no part of it may be in another's pages. A range that
// overlaps this one has a page within it or next to it.
bool originals_can_replace(const Originals *o, Bytes range) {
    Pages within = pages_within(o, range);
    if (!o->pages || !is_in_file(o, range) || within.first >= within.end)
        return false;
    for (size_t page = within.first; page < within.end; page++)
        if (o->is_kept[page])
            return false;
    Pages touched = pages_touched(o, range);
    for (size_t page = touched.first - (touched.first > 0); page <= touched.end; page++)
        if (o->pages[page] && conflicts(o->pages[page]->range, range))
            return false;
    return replacements < MOST_REPLACEMENTS;
}

void originals_replace(Originals *o, Bytes range, const Substitute *substitute) {
    if (!originals_can_replace(o, range))
        return;
    size_t recipe_bytes = (size_t)round_up((int64_t)substitute->recipe.length, sizeof(void *));
    size_t bytes =
        sizeof(Replacement) + recipe_bytes + (size_t)substitute->needs.count * sizeof(void *);
    Replacement *r = malloc(bytes);
    if (!r)
        fail_out_of_memory(bytes);
    *r = (Replacement){range, checksum_of(range), .substitute = *substitute};
    r->substitute.recipe.data =
        memcpy(r->copies, substitute->recipe.data, substitute->recipe.length);
    r->substitute.needs.items = (void **)((char *)r->copies + recipe_bytes);
    for (int i = 0; i < substitute->needs.count; i++)
        cache_hold(r->substitute.needs.items[i] = substitute->needs.items[i]);
    Replacement *earlier = o->pages[pages_within(o, range).first];
    if (earlier)
        forget(o, earlier);
    enter(o, range, r);
    make_due(o, r);
    replacements++;
}

// ---- Wanting bytes ----

static void note_reading(Originals *o, Bytes range) {
    int64_t offset = (int64_t)offset_of(o, range.data);
    o->first_read = (size_t)(o->last_read ? min_int((int64_t)o->first_read, offset) : offset);
    o->last_read = (size_t)max_int((int64_t)o->last_read, offset + (int64_t)range.length);
}

void originals_restore(Originals *o, Bytes range) {
    o->bytes_read += is_in_file(o, range) ? range.length : 0;
    for (Originals *file = o; file; file = file->next)
        if (file->is_mapped && is_in_file(file, range))
            note_reading(file, range);
    Pages pages = pages_touched(o, range);
    for (size_t page = pages.first; page < pages.end; page++)
        if (o->pages[page])
            bring_back(o, o->pages[page]);
}

void originals_keep(Originals *o, Bytes range) {
    Pages pages = pages_touched(o, range);
    for (size_t page = pages.first; page < pages.end; page++) {
        Replacement *r = o->pages[page];
        if (r) {
            bring_back(o, r);
            forget(o, r);
        }
        o->is_kept[page] = true;
    }
}

// The loaders limit how deep constants nest.
void originals_keep_constant(Originals *o, const Datum *constant) {
    if (!o->pages)
        return;
    if (constant->kind == TENON_KIND_TENSOR) {
        const TensorObject *storage = tensor_owner(constant->tensor);
        originals_keep(o, (Bytes){storage->data, span_bytes(storage->dtype, &storage->layout)});
    } else if (kind_has_items(constant->kind)) {
        for (int i = 0; i < constant->list->count; i++)
            originals_keep_constant(o, &constant->list->items[i]);
    }
}

void originals_copy(Originals *o, size_t first, char *to) {
    for (size_t done = first; done < o->length;) {
        Replacement *r = o->pages ? o->pages[done / page_bytes()] : NULL;
        size_t end = (r ? pages_within(o, r->range).end : done / page_bytes() + 1) * page_bytes();
        Bytes part = {o->start + done, (end < o->length ? end : o->length) - done};
        originals_restore(o, part);
        memcpy(to + (done - first), part.data, part.length);
        if (r)
            originals_settle(o);
        done += part.length;
    }
    originals_settle(o);
}

// ---- Giving pages back ----

static void drop_what_was_read(Originals *o) {
    int64_t start = max_int((int64_t)o->first_read - FAULT_REACH, 0);
    int64_t end = min_int((int64_t)o->last_read + FAULT_REACH, (int64_t)o->length);
    start -= start % (int64_t)page_bytes();
    pages_drop(o->start + start, (size_t)(end - start));
    o->last_read = 0;
}

// If the system refuses to take the pages, they stay, and their substitute is of no use.
void originals_settle(Originals *o) {
    if (o->readers)
        return;
    for (Originals *file = o; file; file = file->next)
        if (file->last_read)
            drop_what_was_read(file);
    while (o->due) {
        Replacement *r = o->due;
        Pages pages = pages_within(o, r->range);
        o->due = r->next_due;
        r->is_away = pages_give_back(start_of(o, pages), bytes_of(pages));
        if (!r->is_away)
            forget(o, r);
    }
}

static bool is_zero(const char *page) {
    return !*page && !memcmp(page, page + 1, page_bytes() - 1);
}

// A private page that has been dropped reads as zeros, and takes no memory. Zero points are such
// pages as a rule, and so are the caches that a model starts with.
static void drop_zeros(Originals *o) {
    size_t count = o->length / page_bytes();
    for (Pages run = {0}; run.end < count; run.first = ++run.end) {
        while (run.end < count && is_zero(o->start + run.end * page_bytes()))
            run.end++;
        if (run.end > run.first)
            pages_drop(start_of(o, run), bytes_of(run));
    }
}

// ---- The whole ----

// Loading has read all of a mapped file, for its checksums.
void originals_open(Originals *o, void *start, size_t length, bool is_mapped) {
    *o = (Originals){start, length, .is_mapped = is_mapped};
    if (is_mapped) {
        pages_drop(start, length);
        return;
    }
    size_t count = length / page_bytes() + 2; // a part of a page, and the one after it
    o->pages = (Replacement **)calloc(count, sizeof(Replacement *) + sizeof(bool));
    if (!o->pages)
        fail_out_of_memory(count * (sizeof(Replacement *) + sizeof(bool)));
    o->is_kept = (bool *)(o->pages + count);
    pages_avoid_huge(start, length);
    drop_zeros(o);
}

void originals_close(Originals *o) {
    Pages pages = pages_touched(o, whole_file(o));
    for (size_t page = pages.first; page < pages.end; page++)
        if (o->pages[page])
            forget(o, o->pages[page]);
    free((void *)o->pages);
    *o = (Originals){0};
}
