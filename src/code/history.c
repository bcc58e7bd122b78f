// A history is a table from each site to its list of preconditions.
#include "code/history.h"

#include <string.h>

// Beyond this many at a site, each takes the place of the oldest.
enum { MOST_PRECONDITIONS = 64 };

// The preconditions of one site. That a region's sizes vary is recorded in the same table, as one
// empty precondition at a site with no numbers.
typedef struct Past {
    Site site;
    int added;
    ARRAY(Precondition) list;
} Past;

static const Past *find_past(const History *history, Site site) {
    static const Past EMPTY;
    int place = table_find(&history->places, &site, sizeof site);
    return place == NONE ? &EMPTY : &history->pasts.items[place];
}

Precondition history_find(const History *history, Site site, const Kernel *k, Precondition exact,
                          Precondition best) {
    const Past *past = find_past(history, site);
    EACH (const Precondition, known, past->list)
        if (precondition_suits(*known, k, exact) &&
            (!best.items || precondition_passed_count(*known) < precondition_passed_count(best)))
            best = *known;
    return best;
}

int history_count(const History *history, Site site) {
    return find_past(history, site)->added;
}

Precondition history_cover(Arena *arena, const History *history, Site site, const Kernel *k) {
    const Past *past = find_past(history, site);
    return precondition_covering(arena, k, past->list.items, past->list.count);
}

static Past *place_of(History *history, Site site) {
    int *place = table_place(&history->arena, &history->places, &site, sizeof site);
    if (*place == NONE) {
        PUSH(&history->arena, history->pasts, (Past){.site = site});
        *place = history->pasts.count - 1;
    }
    return &history->pasts.items[*place];
}

static void add(History *history, Site site, const void *conditions) {
    size_t bytes = (size_t)site.numbers * sizeof(Condition);
    Past *past = place_of(history, site);
    EACH (const Precondition, known, past->list)
        if (memcmp(known->items, conditions, bytes) == 0)
            return;
    if (past->list.count < MOST_PRECONDITIONS)
        PUSH(&history->arena, past->list,
             (Precondition){arena_alloc(&history->arena, bytes), .count = site.numbers});
    memcpy(past->list.items[past->added++ % MOST_PRECONDITIONS].items, conditions, bytes);
}

void history_add(History *history, Site site, Precondition precondition) {
    add(history, site, precondition.items);
}

bool history_varies(const History *history, int method, int step) {
    return history_count(history, (Site){method, .step = step}) > 0;
}

void history_note_varying(History *history, int method, int step) {
    add(history, (Site){method, .step = step}, "");
}

// ---- As bytes: a site and its conditions, for each precondition ----

void history_write(const History *history, Text *bytes) {
    EACH (const Past, past, history->pasts) {
        EACH (const Precondition, known, past->list) {
            text_append(bytes, &past->site, sizeof past->site);
            text_append(bytes, known->items, (size_t)known->count * sizeof(Condition));
        }
    }
}

void history_read(History *history, Bytes bytes) {
    Site site;
    for (size_t at = 0; bytes.length - at >= sizeof site;) {
        memcpy(&site, bytes.data + at, sizeof site);
        at += sizeof site;
        if (site.numbers < 0 || (size_t)site.numbers > (bytes.length - at) / sizeof(Condition))
            return;
        add(history, site, bytes.data + at);
        at += (size_t)site.numbers * sizeof(Condition);
    }
}

void history_clear(History *history) {
    arena_free(&history->arena);
    *history = (History){0};
}
