// A profile adds each event's time to two rows: its kernel's, and its kind of operator's. It copies
// what it keeps, so that it can gather several models and outlive them.
#include "run/events.h"

#include <stdlib.h>
#include <string.h>

enum { GROUPINGS = TENON_BY_OPERATOR + 1 };

struct tenon_row {
    const char *name;
    const char *kind;
    const char *place;
    bool is_host;
    int64_t count;
    double seconds;
    tenon_row *sum; // of a kernel's row: its operator's
};

typedef struct Rows {
    Table places; // in `met`
    ARRAY(tenon_row *) met;
    ARRAY(tenon_row *) ranked;
    bool is_ranked;
} Rows;

struct tenon_profile {
    Arena arena;
    Rows rows[GROUPINGS];
    double seconds;
};

// The step tells one layer from another that has the same kernel.
typedef struct KernelKey {
    int64_t identity; // or NONE for a host operator
    int64_t model;
    int64_t step;
} KernelKey;

// ---- Events ----

static const Node *node_of(const tenon_event *event) {
    return event->instance->model->program->steps.items[event->step].node;
}

const char *tenon_event_name(const tenon_event *event) {
    return event->launch ? event->launch->name : node_of(event)->kind;
}

bool tenon_event_is_host(const tenon_event *event) {
    return !event->launch;
}

static tenon_row *find_row(const Rows *rows, const void *key, size_t bytes) {
    int place = table_find(&rows->places, key, bytes);
    return place == NONE ? NULL : rows->met.items[place];
}

static tenon_row *add_row(Arena *arena, Rows *rows, const void *key, size_t bytes, tenon_row row) {
    tenon_row *added = arena_copy(arena, &row, sizeof row);
    PUSH(arena, rows->met, added);
    PUSH(arena, rows->ranked, added);
    *table_place(arena, &rows->places, key, bytes) = rows->met.count - 1;
    return added;
}

static tenon_row *operator_row(tenon_profile *profile, const char *kind, bool is_host) {
    Arena *arena = &profile->arena;
    Rows *rows = &profile->rows[TENON_BY_OPERATOR];
    const char *key = arena_print(arena, "%d%s", is_host, kind);
    tenon_row *row = find_row(rows, key, strlen(key));
    tenon_row first = {.name = key + 1, .kind = key + 1, .place = "", .is_host = is_host};
    return row ? row : add_row(arena, rows, key, strlen(key), first);
}

static tenon_row *kernel_row(tenon_profile *profile, const tenon_event *event) {
    Arena *arena = &profile->arena;
    Rows *rows = &profile->rows[TENON_BY_KERNEL];
    const tenon_model *model = event->instance->model;
    KernelKey key = {event->launch ? (int64_t)event->launch->identity : NONE, model->serial,
                     event->step};
    tenon_row *row = find_row(rows, &key, sizeof key);
    if (row)
        return row;
    const Node *node = node_of(event);
    const char *described = node_describe(arena, model->graph, node); // "place: kind"
    size_t place_length = strlen(described) - strlen(": ") - strlen(node->kind);
    tenon_row *sum = operator_row(profile, node->kind, !event->launch);
    tenon_row first = {.name = arena_print(arena, "%s", tenon_event_name(event)),
                       .kind = sum->kind,
                       .place = arena_string(arena, described, place_length),
                       .is_host = sum->is_host,
                       .sum = sum};
    return add_row(arena, rows, &key, sizeof key, first);
}

typedef struct Timing {
    const tenon_event *event;
    double seconds;
} Timing;

static void record(void *context) {
    const Timing *timing = context;
    tenon_profile *profile = timing->event->instance->profile;
    for (tenon_row *row = kernel_row(profile, timing->event); row; row = row->sum) {
        row->count++;
        row->seconds += timing->seconds;
    }
    for (int grouping = 0; grouping < GROUPINGS; grouping++)
        profile->rows[grouping].is_ranked = false;
}

static Status add_time(tenon_profile *profile, const tenon_event *event, double seconds) {
    if (event)
        return attempt(record, &(Timing){event, seconds});
    profile->seconds += seconds;
    return TENON_OK;
}

// ---- Profiles ----

tenon_status tenon_profile_create(tenon_profile **profile) {
    NOT_NULL(profile);
    *profile = calloc(1, sizeof **profile);
    return *profile ? TENON_OK : set_out_of_memory(sizeof **profile);
}

void tenon_profile_destroy(tenon_profile *profile) {
    if (profile)
        arena_free(&profile->arena);
    free(profile);
}

void tenon_instance_set_profile(tenon_instance *instance, tenon_profile *profile) {
    instance->profile = profile;
    instance->add_time = add_time;
}

double tenon_profile_seconds(const tenon_profile *profile) {
    return profile->seconds;
}

static int slowest_first(const void *left, const void *right) {
    double a = (*(tenon_row *const *)left)->seconds;
    double b = (*(tenon_row *const *)right)->seconds;
    return (a < b) - (a > b);
}

const tenon_row *tenon_profile_row(tenon_profile *profile, tenon_grouping grouping, size_t index) {
    Rows *rows = (unsigned)grouping < GROUPINGS ? &profile->rows[grouping] : NULL;
    if (!rows || index >= (size_t)rows->ranked.count)
        return NULL;
    if (!rows->is_ranked)
        qsort(rows->ranked.items, (size_t)rows->ranked.count, sizeof(tenon_row *), slowest_first);
    rows->is_ranked = true;
    return rows->ranked.items[index];
}

const char *tenon_row_name(const tenon_row *row) {
    return row->name;
}

const char *tenon_row_operator(const tenon_row *row) {
    return row->kind;
}

const char *tenon_row_place(const tenon_row *row) {
    return row->place;
}

bool tenon_row_is_host(const tenon_row *row) {
    return row->is_host;
}

int64_t tenon_row_count(const tenon_row *row) {
    return row->count;
}

double tenon_row_seconds(const tenon_row *row) {
    return row->seconds;
}

// ---- The table ----

typedef struct Printing {
    tenon_profile *profile;
    double calls;
} Printing;

static void print_time(Text *text, const Printing *p, double seconds) {
    double each = seconds / p->calls;
    double share = p->profile->seconds > 0 ? seconds / p->profile->seconds : 0;
    text_print(text, "%9.2f %s %5.1f%%", each * (each < 1e-3 ? 1e6 : 1e3),
               each < 1e-3 ? "us" : "ms", 100 * share);
}

// Returns the seconds of all the rows.
static double print_rows(Text *text, const Printing *p, tenon_grouping grouping,
                         const char *title) {
    double seconds = 0;
    const tenon_row *row;
    text_print(text, "%12s %6s %6s  %s\n", "per call", "share", "count", title);
    for (size_t i = 0; (row = tenon_profile_row(p->profile, grouping, i)); i++) {
        print_time(text, p, row->seconds);
        text_print(text, " %6.6g  %s%s", (double)row->count / p->calls, row->name,
                   row->is_host ? " (host)" : "");
        text_print(text, "%s%s\n", *row->place ? "  " : "", row->place);
        seconds += row->seconds;
    }
    return seconds;
}

static void print_profile(Text *text, const void *context) {
    const Printing *p = context;
    print_rows(text, p, TENON_BY_KERNEL, "kernel");
    text_print(text, "\n");
    double seconds = print_rows(text, p, TENON_BY_OPERATOR, "operator");
    print_time(text, p, p->profile->seconds - seconds);
    text_print(text, " %6s  guards, allocation and timing\n", "");
    print_time(text, p, p->profile->seconds);
    text_print(text, " %6s  in all\n", "");
}

tenon_status tenon_profile_print(tenon_profile *profile, int64_t calls, char **text) {
    NOT_NULL(profile, text);
    *text = NULL;
    if (calls < 1)
        return set_error(TENON_ERROR_INVALID, "a profile is printed for at least one call");
    return text_produce(print_profile, &(Printing){profile, (double)calls}, text);
}
