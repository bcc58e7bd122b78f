// Characters, positions and tokens. Nothing here uses <ctype.h>, whose answers depend on the
// locale.
#include "graph/text/scanner.h"

#include "graph/names.h"
#include "graph/text/decimal.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define SPACES " \t\r\n\f\v"

// A message quotes no more of the text than this.
enum { QUOTED_BYTES = 40 };

// ---- Characters ----

typedef struct Character {
    uint32_t code;
    int bytes; // 0 where the text is not UTF-8
} Character;

static Character decode(const char *at) {
    static const uint32_t LEAST_CODE[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)at;
    if (bytes[0] < 0x80)
        return (Character){bytes[0], 1};
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return (Character){0};
    int count = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x7fU >> count);
    for (int i = 1; i < count; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return (Character){0};
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool valid = code >= LEAST_CODE[count] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return valid ? (Character){code, count} : (Character){0};
}

static bool is_one_of(char character, const char *set) {
    return character && strchr(set, character);
}

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0);
}

// Python's names may use any script. The blocks of spaces, punctuation and symbols that editors
// substitute are left out, so that such a character gets an error and does not join a name.
static bool is_letter(uint32_t code) {
    if (code < 0x80)
        return code == '_' || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
    return code >= 0xc0 && (code < 0x2000 || code >= 0x3040) && (code < 0xfe00 || code > 0xffff);
}

// The bytes of the letters, digits and `others` that start at `at`.
static size_t name_length(const char *at, const char *others) {
    const char *end = at;
    while (is_letter(decode(end).code) || is_digit(*end) || is_one_of(*end, others))
        end += decode(end).bytes;
    return (size_t)(end - at);
}

size_t printable_length(const char *text) {
    const char *end = text;
    for (Character c = decode(end); !is_control(c.code); c = decode(end))
        end += c.bytes;
    return (size_t)(end - text);
}

// ---- Moving ----

// A line ends in LF, CRLF or CR.
static void advance(Scanner *scanner, size_t bytes) {
    for (; bytes > 0; bytes--, scanner->at++) {
        if (*scanner->at == '\n' || (*scanner->at == '\r' && scanner->at[1] != '\n'))
            scanner->position = (Position){scanner->position.line + 1, 1};
        else if ((*scanner->at & 0xc0) != 0x80)
            scanner->position.column++;
    }
}

// Passes a token of this length, and the spaces and comments after it.
static void consume(Scanner *scanner, size_t bytes) {
    advance(scanner, bytes);
    int line = scanner->position.line;
    scanner->comment = NULL;
    for (;;) {
        advance(scanner, strspn(scanner->at, SPACES));
        if (*scanner->at != '#')
            return;
        if (scanner->position.line == line)
            scanner->comment = scanner->at;
        advance(scanner, strcspn(scanner->at, "\r\n"));
    }
}

static const char *take(Scanner *scanner, size_t bytes) {
    const char *token = arena_string(scanner->arena, scanner->at, bytes);
    consume(scanner, bytes);
    return token;
}

static void check_encoding(Scanner scanner, const char *end) {
    if (!strncmp(scanner.at, "\xff\xfe", 2) || !strncmp(scanner.at, "\xfe\xff", 2))
        scan_fail(&scanner, scanner.position,
                  "expected UTF-8, found UTF-16 or UTF-32; save the text as UTF-8");
    while (scanner.at < end) {
        if (*scanner.at == '\0')
            scan_fail(&scanner, scanner.position,
                      "expected UTF-8 text, found a NUL byte; is this a binary or UTF-16 file?");
        int bytes = decode(scanner.at).bytes;
        if (!bytes)
            scan_fail(&scanner, scanner.position,
                      "expected UTF-8, found the byte 0x%02X; save the text as UTF-8",
                      (unsigned char)*scanner.at);
        advance(&scanner, (size_t)bytes);
    }
}

Scanner scanner_open(Arena *arena, const char *text, size_t length, const char *name) {
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    Scanner scanner = {.arena = arena, .name = name, .position = {1, 1}};
    if (length >= INT_MAX)
        scan_fail(&scanner, scanner.position, "the text is longer than the limit of 2 GiB");
    scanner.at = arena_string(arena, text, length);
    const char *end = scanner.at + length;
    if (starts_with(scanner.at, BYTE_ORDER_MARK))
        scanner.at += strlen(BYTE_ORDER_MARK);
    check_encoding(scanner, end);
    consume(&scanner, 0);
    return scanner;
}

void scan_skip_line(Scanner *scanner) {
    consume(scanner, strcspn(scanner->at, "#\r\n"));
}

const char *scan_comment(const Scanner *scanner) {
    if (!scanner->comment)
        return NULL;
    const char *start = scanner->comment + 1 + strspn(scanner->comment + 1, " \t");
    size_t length = strcspn(start, "\r\n");
    while (length > 0 && is_one_of(start[length - 1], SPACES))
        length--;
    return arena_string(scanner->arena, start, length);
}

// ---- Errors ----

void scan_fail(const Scanner *scanner, Position at, const char *format, ...) {
    Text message = {.arena = scanner->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&message, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_SYNTAX, "%s:%d:%d: %s", scanner->name, at.line, at.column,
         text_string(&message));
}

static const char *describe_next(const Scanner *scanner) {
    const char *at = scanner->at;
    uint32_t code = decode(at).code;
    if (code == 0)
        return "the end of the text";
    if (scan_sees_string(scanner))
        return "a string";
    if (code >= 0x2018 && code <= 0x201f)
        return arena_print(scanner->arena, "a typographic quote (U+%04X); use a plain \"", code);
    if (code == 0xa0)
        return "a no-break space (U+00A0); use a plain space";
    if (code < ' ' || (code > '~' && !is_letter(code)))
        return arena_print(scanner->arena, "the character U+%04X", code);
    size_t length = is_one_of(*at, "%-") ? 1 + name_length(at + 1, ".>") : name_length(at, "");
    if (length > QUOTED_BYTES) {
        length = QUOTED_BYTES;
        while (!decode(at + length).bytes) // a character is not to be cut in two
            length--;
    }
    return arena_print(scanner->arena, "'%.*s'", length ? (int)length : 1, at);
}

void scan_fail_expected(const Scanner *scanner, const char *expected) {
    scan_fail(scanner, scanner->position, "expected %s, found %s", expected,
              describe_next(scanner));
}

// ---- Punctuation and words ----

bool scan_sees(const Scanner *scanner, const char *token) {
    size_t length = strlen(token);
    return strncmp(scanner->at, token, length) == 0 &&
           (!is_letter((uint32_t)token[0]) || scan_word_length(scanner) == length);
}

bool scan_accept(Scanner *scanner, const char *token) {
    bool seen = scan_sees(scanner, token);
    if (seen)
        consume(scanner, strlen(token));
    return seen;
}

void scan_expect(Scanner *scanner, const char *token) {
    if (!scan_accept(scanner, token))
        scan_fail_expected(scanner, arena_print(scanner->arena, "'%s'", token));
}

bool scan_item(Scanner *scanner, int index, const char *close) {
    if (index > 0 && !scan_accept(scanner, ",") && !scan_sees(scanner, close))
        scan_fail_expected(scanner, arena_print(scanner->arena, "',' or '%s'", close));
    return !scan_accept(scanner, close);
}

static size_t word_length(const char *text) {
    return is_letter(decode(text).code) ? name_length(text, ".") : 0;
}

size_t scan_word_length(const Scanner *scanner) {
    return word_length(scanner->at);
}

bool is_operator_name(const char *text) {
    size_t space = word_length(text);
    if (!space || strncmp(text + space, "::", 2) != 0)
        return false;
    const char *name = text + space + 2;
    return *name && !name[word_length(name)];
}

const char *scan_word(Scanner *scanner, const char *expected) {
    size_t length = scan_word_length(scanner);
    if (!length)
        scan_fail_expected(scanner, expected);
    return take(scanner, length);
}

// A frozen module's constants are named by their paths, where a ModuleDict's keys may have dashes.
size_t variable_name_length(const char *text) {
    return name_length(text, ".-");
}

const char *scan_variable(Scanner *scanner) {
    size_t length = *scanner->at == '%' ? variable_name_length(scanner->at + 1) : 0;
    if (!length)
        scan_fail_expected(scanner, "a variable such as %x");
    advance(scanner, 1);
    return take(scanner, length);
}

// ---- Numbers ----

static size_t numeral_length(const char *start) {
    const char *at = start + is_one_of(*start, "+-");
    if ((!strncmp(at, "inf", 3) || !strncmp(at, "nan", 3)) && name_length(at, "") == 3)
        return (size_t)(at + 3 - start);
    if (!is_digit(*at) && !(*at == '.' && is_digit(at[1])))
        return 0;
    at += strspn(at, DIGITS);
    if (*at == '.')
        at += 1 + strspn(at + 1, DIGITS);
    if (is_one_of(*at, "eE")) {
        const char *exponent = at + 1 + is_one_of(at[1], "+-");
        if (is_digit(*exponent))
            at = exponent + strspn(exponent, DIGITS);
    }
    return (size_t)(at - start);
}

bool scan_sees_numeral(const Scanner *scanner) {
    return numeral_length(scanner->at) > 0;
}

Numeral scan_numeral(Scanner *scanner) {
    Position start = scanner->position;
    if (!scan_sees_numeral(scanner))
        scan_fail_expected(scanner, "a number");
    const char *digits = take(scanner, numeral_length(scanner->at));
    Numeral numeral = {.is_integer = !strpbrk(digits, ".eEn"), .real = decimal_read(digits)};
    errno = 0;
    if (numeral.is_integer)
        numeral.integer = strtoll(digits, NULL, 10);
    if (errno == ERANGE || (isinf(numeral.real) && !strchr(digits, 'n')))
        scan_fail(scanner, start, "expected %s that fits in 64 bits, found %.*s",
                  numeral.is_integer ? "an int" : "a float", QUOTED_BYTES, digits);
    return numeral;
}

int64_t scan_count(Scanner *scanner, const char *expected) {
    if (!is_digit(*scanner->at))
        scan_fail_expected(scanner, expected);
    Position start = scanner->position;
    Numeral numeral = scan_numeral(scanner);
    if (!numeral.is_integer)
        scan_fail(scanner, start, "expected %s, found a float", expected);
    return numeral.integer;
}

// ---- Strings ----

bool scan_sees_string(const Scanner *scanner) {
    return is_one_of(*scanner->at, "\"'");
}

// Reads what follows a backslash. Returns how many bytes that is, or 0 if it is no escape.
static size_t read_escape(const char *at, char *byte) {
    static const char LETTERS[] = "abfnrtv\\'\"";
    static const char MEANINGS[] = "\a\b\f\n\r\t\v\\'\"";
    static const char HEXADECIMAL[] = DIGITS "abcdefABCDEF";
    if (is_one_of(*at, LETTERS)) {
        *byte = MEANINGS[strchr(LETTERS, *at) - LETTERS];
        return 1;
    }
    if (*at == 'x' && is_one_of(at[1], HEXADECIMAL) && is_one_of(at[2], HEXADECIMAL)) {
        *byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
        return 3;
    }
    // Three octal digits. Where char is signed, PyTorch prints a byte above 127 with negative
    // digits, which come out as the characters just before '0': "\0)+" is 0xc3.
    int value = 0;
    for (int i = 0; i < 3; i++) {
        if (at[i] < '0' - 7 || at[i] > '7')
            return 0;
        value = 8 * value + (at[i] - '0');
    }
    *byte = (char)value;
    return value >= SCHAR_MIN && value <= UCHAR_MAX ? 3 : 0;
}

// Stops right after the closing quote.
static Text read_string(Scanner *scanner) {
    Text string = {.arena = scanner->arena};
    Position start = scanner->position;
    char quote = *scanner->at;
    advance(scanner, 1);
    while (*scanner->at != quote) {
        char byte = *scanner->at;
        if (byte == '\0' || byte == '\n' || byte == '\r')
            scan_fail(scanner, start,
                      "expected a %c to close this string, found the end of the line", quote);
        size_t length = byte == '\\' ? 1 + read_escape(scanner->at + 1, &byte) : 1;
        if (*scanner->at == '\\' && length == 1)
            scan_fail(scanner, scanner->position,
                      "expected an escape such as \\n, \\\\, \\x41 or \\101 after the backslash");
        text_append(&string, &byte, 1);
        advance(scanner, length);
    }
    advance(scanner, 1);
    return string;
}

Text scan_string(Scanner *scanner) {
    if (!scan_sees_string(scanner))
        scan_fail_expected(scanner, "a string");
    Text string = read_string(scanner);
    consume(scanner, 0);
    return string;
}

// Each gap becomes one space, so that the result does not depend on how the text was laid out.
const char *scan_verbatim(Scanner *scanner) {
    Text text = {.arena = scanner->arena};
    const char *previous_end = scanner->at;
    int depth = 0;
    while (depth > 0 || !is_one_of(*scanner->at, ",)]}")) {
        const char *start = scanner->at;
        size_t word = name_length(start, "");
        if (scan_sees_string(scanner))
            read_string(scanner);
        else if (word || (*start > ' ' && *start <= '~'))
            advance(scanner, word ? word : 1);
        else
            scan_fail_expected(scanner, "the rest of the value and a closing bracket");
        depth += is_one_of(*start, "([{") - is_one_of(*start, ")]}");
        if (start != previous_end)
            text_append(&text, " ", 1);
        text_append(&text, start, (size_t)(scanner->at - start));
        previous_end = scanner->at;
        consume(scanner, 0);
    }
    if (!text.length)
        scan_fail_expected(scanner, "a value");
    return text_string(&text);
}
