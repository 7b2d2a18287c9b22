// The words of HLO text. What a character means depends on where it stands, so the parser asks for what it
// expects instead of taking a stream of tokens. Every function first passes white space and comments.
#pragma once

#include "hlo/source.h"

enum { LEXER_MAX_BRACKETS = 256 };

// A copy serves for looking ahead.
typedef struct {
  const source_file *source;
  const char *at;
} lexer;

#define LEXER_FAIL(in, where, ...) FAIL_AT((in)->source, where, COT_INVALID_ARGUMENT, __VA_ARGS__)

// Not <ctype.h>, which follows the program's locale.
static inline bool lexer_is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool lexer_is_letter(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_'; }
static inline bool lexer_is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

// Moves to the next character that means something, and returns it: NUL at the end, '/' at an open comment.
char lexer_peek(lexer *in);
// The same, but returns the position.
const char *lexer_here(lexer *in);

bool lexer_accept(lexer *in, char wanted);
// For a sign of several characters, such as "->".
bool lexer_accept_sign(lexer *in, const char *wanted);
bool lexer_accept_word(lexer *in, const char *wanted);
cot_status lexer_expect(lexer *in, char wanted, const char *what);

// Fails with "expected WHAT, not ...".
#define LEXER_UNEXPECTED(in, what) (lexer_set_unexpected(in, what), COT_INVALID_ARGUMENT)
COLD void lexer_set_unexpected(lexer *in, const char *what);

// A name or keyword, without its '%'. Empty if none comes next.
span lexer_word(lexer *in);
cot_status lexer_name(lexer *in, const char *what, span *out);

cot_status lexer_integer(lexer *in, const char *what, int64_t least, int64_t most, int64_t *out);
cot_status lexer_bool(lexer *in, bool *out);

// What is between single or double quotes, with its escapes as written.
cot_status lexer_string(lexer *in, span *out);

// From an opening bracket of any kind to just behind its partner.
cot_status lexer_skip_brackets(lexer *in);

// Passes a value of any syntax: all up to a comma, a closing bracket or a space outside brackets and quotes.
cot_status lexer_skip_value(lexer *in);

// Steps through a list with commas between its items, whose opening bracket has been read. `index` counts
// the items so far; `*more` says whether another follows, or `closer` has been read.
cot_status lexer_next_item(lexer *in, char closer, size_t index, bool *more);
