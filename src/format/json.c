// Parses JSON into an arena.
//
// Jansson does not survive a failed allocation: its lexer drops the character that it had no room
// for, and may then read past its buffer. So while it parses for Tenon it allocates from an
// arena, which unwinds instead of returning NULL. Its allocator belongs to the whole process, and
// is replaced only meanwhile, by one that passes other threads' requests on.
#include "format/json.h"

#include "os/locks.h"

static struct {
    int users;
    json_malloc_t allocate;
    json_free_t release;
} replaced;

static _Thread_local Arena *parsing_into;

static void *allocate(size_t bytes) {
    return parsing_into ? arena_alloc(parsing_into, bytes) : replaced.allocate(bytes);
}

static void release(void *memory) {
    if (!parsing_into)
        replaced.release(memory);
}

static void replace_allocator(Arena *arena) {
    lock_briefly(&replaced);
    if (!replaced.users++) {
        json_get_alloc_funcs(&replaced.allocate, &replaced.release);
        json_set_alloc_funcs(allocate, release);
    }
    unlock_briefly(&replaced);
    parsing_into = arena;
}

static void restore_allocator(void) {
    parsing_into = NULL;
    lock_briefly(&replaced);
    if (!--replaced.users)
        json_set_alloc_funcs(replaced.allocate, replaced.release);
    unlock_briefly(&replaced);
}

void with_json_arena(Arena *arena, void (*body)(void *context), void *context) {
    replace_allocator(arena);
    Status status = attempt(body, context);
    restore_allocator();
    must(status);
}

typedef struct Parsing {
    Bytes text;
    json_error_t *error;
    json_t *document;
} Parsing;

static void parse(void *context) {
    Parsing *p = context;
    p->document =
        json_loadb(p->text.data ? p->text.data : "", p->text.length, JSON_DECODE_ANY, p->error);
}

const json_t *parse_json(Arena *arena, Bytes text, json_error_t *error) {
    Parsing parsing = {text, error, NULL};
    with_json_arena(arena, parse, &parsing);
    return parsing.document;
}

typedef struct Printing {
    const json_t *value;
    const char *text;
} Printing;

static void print(void *context) {
    Printing *p = context;
    p->text = json_dumps(p->value, JSON_ENCODE_ANY);
}

const char *print_json(Arena *arena, const json_t *value) {
    Printing printing = {.value = value};
    with_json_arena(arena, print, &printing);
    return printing.text;
}
