// Every message goes to one function, which tenon_set_log may replace.
#include "base/log.h"

#include "base/table.h"
#include "base/threads/locks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void log_to_stderr(void *context, tenon_log_level level, const char *message) {
    (void)context;
    fprintf(stderr, "%s%s\n", level == TENON_LOG_WARNING ? "tenon: warning: " : "", message);
}

static tenon_log_fn receiver = log_to_stderr;
static void *receiver_context;

void tenon_set_log(tenon_log_fn log, void *context) {
    receiver = log ? log : log_to_stderr;
    receiver_context = context;
}

void log_warning(const char *message) {
    receiver(receiver_context, TENON_LOG_WARNING, message);
}

typedef struct Warning {
    const char *message;
    bool is_new;
} Warning;

static struct {
    Arena arena;
    Table messages;
} warned;

static void note_warning(void *context) {
    Warning *warning = context;
    int *seen =
        table_place(&warned.arena, &warned.messages, warning->message, strlen(warning->message));
    warning->is_new = *seen == NONE;
    *seen = 0;
}

// The receiver is called outside the lock, since it may need one of its own.
void log_warning_once(const char *message) {
    Warning warning = {message, false};
    lock_briefly(&warned);
    Status status = attempt(note_warning, &warning);
    unlock_briefly(&warned);
    must(status);
    if (warning.is_new)
        log_warning(message);
}

bool dumps_are_on(void) {
    const char *list = getenv("TENON_DUMP");
    return list && *list;
}

bool dump_wanted(const char *stage) {
    const char *list = getenv("TENON_DUMP");
    return list && (strstr(list, stage) || !strcmp(list, "all"));
}

void dump(Arena *arena, const char *stage, const char *body) {
    receiver(receiver_context, TENON_LOG_DUMP, arena_print(arena, "; ---- %s\n%s", stage, body));
}
