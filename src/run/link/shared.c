// A Shared is reference-counted by the models that use it.
#include "run/link/shared.h"

#include <stdlib.h>
#include <string.h>

// A caller's parallel-for may run other work, even this model's, while it waits. So the lock is
// recursive.
Shared *shared_create(void) {
    static _Atomic int64_t serial;
    Shared *shared = malloc(sizeof *shared);
    if (!shared)
        fail(TENON_ERROR_MEMORY, "out of memory for a model");
    *shared = (Shared){1, ++serial, .lock = RECURSIVE_MUTEX_INITIALISER};
    shared->rows.arena = &shared->arena;
    return shared;
}

Shared *shared_join(Shared *shared) {
    shared->members++;
    return shared;
}

void shared_leave(Shared *shared) {
    if (!shared || --shared->members)
        return;
    history_clear(&shared->history);
    arena_free(&shared->arena);
    free(shared);
}

typedef struct Turn {
    Shared *shared;
    void (*body)(void *context);
    void *context;
} Turn;

static void take_turn(void *context) {
    const Turn *turn = context;
    mutex_lock(&turn->shared->lock);
    Status status = attempt(turn->body, turn->context);
    mutex_unlock(&turn->shared->lock);
    must(status);
}

Status shared_attempt(Shared *shared, void (*body)(void *context), void *context) {
    return attempt_without_forks(take_turn, &(Turn){shared, body, context});
}

const char *shared_keep_name(Shared *shared, const char *name) {
    int *place = table_place(&shared->arena, &shared->name_places, name, strlen(name));
    if (*place == NONE) {
        PUSH(&shared->arena, shared->names, arena_print(&shared->arena, "%s", name));
        *place = shared->names.count - 1;
    }
    return shared->names.items[*place];
}
