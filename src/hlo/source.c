#include "hlo/source.h"

#include <coterie/hlo.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

cot_status source_open(const char *path, FILE **out) {
  *out = fopen(path, "rbe");
  if (*out) return COT_OK;
  int error = errno;
  cot_status status = FAIL_ERRNO(error, "open %s", path);
  return error == ENOENT ? COT_NOT_FOUND : status;
}

static cot_status refuse_size(const char *name) {
  return FAIL(COT_INVALID_ARGUMENT, "%s:1:1: the text is over the limit of %d bytes", name,
              COT_HLO_MAX_FILE_BYTES);
}

static cot_status reserve(source_file *source, size_t bytes) {
  char *grown = realloc(source->storage, bytes + 1);
  if (!grown) return FAIL_ERRNO(ENOMEM, "hold %zu bytes of text", bytes);
  source->storage = grown;
  return COT_OK;
}

static cot_status finish(source_file *source, size_t length, const char *name) {
  source->name = strdup(name);
  if (!source->name) return FAIL_ERRNO(ENOMEM, "read %s", name);
  source->storage[length] = '\0';
  source->chars = source->storage + (strncmp(source->storage, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
  source->end = source->storage + length;
  if (strncmp(source->chars, "\xff\xfe", 2) == 0 || strncmp(source->chars, "\xfe\xff", 2) == 0) {
    return FAIL_AT(source, source->chars, COT_INVALID_ARGUMENT, "the file is UTF-16: save it as UTF-8");
  }
  const char *nul = source->chars + strlen(source->chars);
  if (nul == source->end) return COT_OK;
  return FAIL_AT(source, nul, COT_INVALID_ARGUMENT,
                 "a NUL byte: the file must be text in UTF-8, not binary, compressed or UTF-16");
}

static cot_status read_all(FILE *file, const char *path, source_file *out) {
  enum { PIECE_BYTES = 1 << 20 };
  struct stat facts;
  size_t expected = fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode) ? (size_t)facts.st_size : 0;
  if (expected > COT_HLO_MAX_FILE_BYTES) return refuse_size(path);
  size_t length = 0, capacity = expected + 1;
  TRY(reserve(out, capacity));
  // In pieces, so that a stream that is no text ends early.
  for (bool is_text = true; is_text && !feof(file);) {
    if (length == capacity) {
      capacity = min_size(2 * capacity + PIECE_BYTES, COT_HLO_MAX_FILE_BYTES + 1);
      TRY(reserve(out, capacity));
    }
    size_t got = fread(out->storage + length, 1, min_size(capacity - length, PIECE_BYTES), file);
    if (ferror(file)) return FAIL_ERRNO(errno, "read %s", path);
    is_text = !memchr(out->storage + length, '\0', got);
    length += got;
    if (length > COT_HLO_MAX_FILE_BYTES) return refuse_size(path);
  }
  return finish(out, length, path);
}

cot_status source_read(const char *path, source_file *out) {
  *out = (source_file){0};
  FILE *file;
  TRY(source_open(path, &file));
  cot_status status = read_all(file, path, out);
  fclose(file);
  return status;
}

cot_status source_copy(const char *chars, size_t length, const char *name, source_file *out) {
  *out = (source_file){0};
  if (length > COT_HLO_MAX_FILE_BYTES) return refuse_size(name);
  TRY(reserve(out, length));
  memcpy(out->storage, chars, length);
  return finish(out, length, name);
}

void source_free(source_file *source) {
  free(source->name);
  free(source->storage);
}

size_t source_count_lines(const char *from, const char *to) {
  size_t count = 0;
  for (; from < to; from++) count += (from[0] == '\n') | ((from[0] == '\r') & (from[1] != '\n'));
  return count;
}

void source_set_last_error(const source_file *source, const char *at, const char *format, ...) {
  text cause = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(&cause, format, arguments);
  va_end(arguments);
  for (char *c = cause.chars; *c; c++) {
    if ((unsigned char)*c < ' ' || *c == '\x7f') *c = '?';  // a quotation must not steer the terminal
  }
  size_t column = 1;
  for (const char *c = at; c > source->chars && c[-1] != '\n' && c[-1] != '\r'; c--) {
    column += (c[-1] & 0xc0) != 0x80;  // UTF-8's continuation bytes take no column
  }
  set_last_error("%s:%zu:%zu: %s", source->name, 1 + source_count_lines(source->chars, at), column,
                 cause.chars);
}
