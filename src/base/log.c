#include "base/log.h"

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

bool dump_wanted(const char *stage) {
    const char *list = getenv("TENON_DUMP");
    return list && (strstr(list, stage) || !strcmp(list, "all"));
}

void dump(Arena *arena, const char *stage, const char *body) {
    receiver(receiver_context, TENON_LOG_DUMP, arena_print(arena, "; ---- %s\n%s", stage, body));
}
