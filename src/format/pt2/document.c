// Parses JSON into the reader's arena.
//
// Jansson does not survive a failed allocation: its lexer drops the character that it had no room
// for, and may then read past its buffer. So while it parses for Tenon it allocates from an
// arena, which unwinds instead of returning NULL. Its allocator belongs to the whole process, and
// is replaced only meanwhile, by one that passes other threads' requests on.
#include "format/pt2/pt2.h"

#include "graph/names.h"
#include "os/locks.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// A node is about 2 KB of text and 50 values, and a large language model has 10,000 nodes.
enum { MAX_JSON_BYTES = 512 << 20, MAX_JSON_VALUES = 20000000 };

// ---- Jansson's memory ----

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

// ---- Documents ----

// Jansson takes about 200 bytes for a value, which 3 bytes of text can spell. Commas and brackets
// in strings are counted too, so this errs upwards.
static bool is_too_large(Bytes text) {
    if (text.length > MAX_JSON_BYTES)
        return true;
    size_t values = 0;
    for (size_t i = 0; i < text.length; i++)
        values += text.data[i] == ',' || text.data[i] == '[' || text.data[i] == '{';
    return values > MAX_JSON_VALUES;
}

typedef struct Parsing {
    Bytes text;
    json_t *document;
    json_error_t error;
} Parsing;

// The length of a float that JSON lacks but Python writes, as in the files of PyTorch 2.6 and
// older. 0 for any other text.
static size_t non_finite_length(const char *at) {
    static const char *const WORDS[] = {"NaN", "Infinity", "-Infinity"};
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if (*at == *WORDS[i] && starts_with(at, WORDS[i]))
            return strlen(WORDS[i]);
    return 0;
}

// The length of a string with its quotes, or of a number. Anything else counts as one byte.
static size_t token_length(const char *at) {
    if (non_finite_length(at))
        return non_finite_length(at);
    if (*at != '"')
        return (size_t)max_int(1, (int64_t)strspn(at, "+-.0123456789eE"));
    size_t length = 1;
    while (at[length] && at[length] != '"')
        length += at[length] == '\\' && at[length + 1] ? 2 : 1;
    return length + (at[length] == '"');
}

static bool overflows_int64(const char *token, size_t length) {
    char *end = NULL;
    errno = 0;
    return strchr("-0123456789", *token) && strtoll(token, &end, 10) && errno == ERANGE &&
           end == token + length;
}

// Jansson refuses a whole document for one integer beyond int64, such as a hash's multiplier, or
// for one infinity. So those become strings, which is how later files spell an infinity.
static Bytes quote_unreadable_numbers(Arena *arena, Bytes text) {
    Text quoted = {.arena = arena};
    const char *at = arena_string(arena, text.data, text.length);
    while (*at) {
        size_t length = token_length(at);
        size_t quotes = overflows_int64(at, length) || non_finite_length(at);
        text_append(&quoted, "\"", quotes);
        text_append(&quoted, at, length);
        text_append(&quoted, "\"", quotes);
        at += length;
    }
    return text_bytes(&quoted);
}

static json_t *load(Bytes text, json_error_t *error) {
    return json_loadb(text.data ? text.data : "", text.length, JSON_DECODE_ANY, error);
}

static void parse(void *context) {
    Parsing *p = context;
    p->document = load(p->text, &p->error);
    if (p->document)
        return;
    enum json_error_code why = json_error_code(&p->error);
    if (why == json_error_numeric_overflow || why == json_error_invalid_syntax)
        p->document = load(quote_unreadable_numbers(parsing_into, p->text), &p->error);
}

const json_t *pt2_parse(Reader *r, Bytes text, const char *what) {
    if (is_too_large(text))
        pt2_refuse(r,
                   "%s is beyond the limits of %d MiB of JSON and %d values; export the model in "
                   "parts, or with its loops as while_loop",
                   what ? what : "a container's description", MAX_JSON_BYTES >> 20,
                   MAX_JSON_VALUES);
    Parsing p = {.text = text};
    replace_allocator(r->arena);
    Status status = attempt(parse, &p);
    restore_allocator();
    must(status);
    if (!p.document && what)
        pt2_malformed(r, "%s is not JSON (at byte %d, %s)", what, p.error.position, p.error.text);
    return p.document;
}

const json_t *pt2_parse_entry(Reader *r, const char *entry) {
    return pt2_expect(r, pt2_parse(r, archive_read(r->archive, entry), entry), JSON_OBJECT, entry);
}
