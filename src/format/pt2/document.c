// Parses the JSON of a .pt2 file, within limits, and with the numbers that only Python writes.
#include "format/pt2/pt2.h"

#include "format/json.h"
#include "graph/names.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// A node is about 2 KB of text and 50 values, and a large language model has 10,000 nodes.
enum { MAX_JSON_BYTES = 512 << 20, MAX_JSON_VALUES = 20000000 };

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

static const json_t *parse(Arena *arena, Bytes text, json_error_t *error) {
    const json_t *document = parse_json(arena, text, error);
    if (document)
        return document;
    enum json_error_code why = json_error_code(error);
    return why == json_error_numeric_overflow || why == json_error_invalid_syntax
               ? parse_json(arena, quote_unreadable_numbers(arena, text), error)
               : NULL;
}

const json_t *pt2_parse(Reader *r, Bytes text, const char *what) {
    if (is_too_large(text))
        pt2_refuse(r,
                   "%s is beyond the limits of %d MiB of JSON and %d values; export the model in "
                   "parts, or with its loops as while_loop",
                   what ? what : "a container's description", MAX_JSON_BYTES >> 20,
                   MAX_JSON_VALUES);
    json_error_t error;
    const json_t *document = parse(r->arena, text, &error);
    if (!document && what)
        pt2_malformed(r, "%s is not JSON (at byte %d, %s)", what, error.position, error.text);
    return document;
}

const json_t *pt2_parse_entry(Reader *r, const char *entry) {
    return pt2_expect(r, pt2_parse(r, archive_read(r->archive, entry), entry), JSON_OBJECT, entry);
}
