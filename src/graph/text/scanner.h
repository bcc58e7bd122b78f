// The lexer of Graph text. What a run of characters means depends on where it stands ("1.5" is a
// float in a literal, but a name after "%"), so there is no stream of tokens: the parser asks for
// what it expects next. The scanner always rests on the start of a token, past spaces and comments.
// To look ahead, scan a copy.
#pragma once

#include "base/text.h"

// Both count from 1. A column counts characters, not bytes.
typedef struct Position {
    int line;
    int column;
} Position;

typedef struct Scanner {
    Arena *arena;
    const char *name;
    const char *at; // in a copy of the text that is valid UTF-8 and ends at its only NUL
    Position position;
    const char *comment; // the "#" on the previous token's line, if that token was the line's last
} Scanner;

typedef struct Numeral {
    bool is_integer;
    int64_t integer;
    double real; // set for an integer too, where it keeps the sign of "-0"
} Numeral;

// Fails unless the text is UTF-8.
Scanner scanner_open(Arena *arena, const char *text, size_t length, const char *name);

// Fail with TENON_ERROR_SYNTAX: "name:line:column: message", and "...: expected X, found Y".
_Noreturn void scan_fail(const Scanner *scanner, Position at, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void scan_fail_expected(const Scanner *scanner, const char *expected);

// A token is punctuation or a whole word.
bool scan_sees(const Scanner *scanner, const char *token);
bool scan_accept(Scanner *scanner, const char *token);
void scan_expect(Scanner *scanner, const char *token);

// Steps through a list whose opening bracket has been read, and returns false after reading
// `close`:
//     for (int i = 0; scan_item(scanner, i, ")"); i++)
bool scan_item(Scanner *scanner, int index, const char *close);

// The bytes at the start of `text` that may be in the name of a variable.
size_t variable_name_length(const char *text);
// The bytes at the start of `text` that are UTF-8, and not control characters.
size_t printable_length(const char *text);
// Whether all of `text` is two words, as in "aten::add".
bool is_operator_name(const char *text);
// The length of the word that comes next, or 0. Words may have dots: "__torch__.Model".
size_t scan_word_length(const Scanner *scanner);
bool scan_sees_numeral(const Scanner *scanner);
bool scan_sees_string(const Scanner *scanner);

// Each of these fails if something else comes next. `expected` is for the message.
const char *scan_word(Scanner *scanner, const char *expected);
// "x.1" from "%x.1"
const char *scan_variable(Scanner *scanner);
Numeral scan_numeral(Scanner *scanner);
// An int that is not negative.
int64_t scan_count(Scanner *scanner, const char *expected);
// With its escapes decoded, so it may hold NULs.
Text scan_string(Scanner *scanner);
// Any text with balanced brackets, up to a comma or closing bracket outside them.
const char *scan_verbatim(Scanner *scanner);

// Skips to the end of the line, or to a comment on it.
void scan_skip_line(Scanner *scanner);
// The trimmed text of `scanner->comment`, or NULL.
const char *scan_comment(const Scanner *scanner);
