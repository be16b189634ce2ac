#include "base/json_scan.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

#define MAX_SAFE_DIGITS 18 /* of an integer that is sure to fit 64 bits */
#define ESCAPE_SIZE ((size_t)6)

struct json_scan {
    weir_bytes text;
    bool strict;
    weir_error *error;
    size_t at;
    size_t values, objects;
    unsigned char all_bits;   /* of the bytes in strings */
    struct buffer *rewritten; /* empty until something is rewritten */
    size_t copied;            /* how much of the text it stands for */
};

weir_status json_scan_refuse(weir_error *error, const char *cause, size_t at)
{
    return error_set(error, WEIR_INVALID, "not JSON: %s at byte %zu", cause, at + 1);
}

static void rewrite(struct json_scan *scan, size_t at, size_t size, weir_bytes replacement)
{
    buffer_add(scan->rewritten, (weir_bytes){scan->text.data + scan->copied, at - scan->copied});
    buffer_add(scan->rewritten, replacement);
    scan->copied = at + size;
}

/* The value of a \uXXXX at that offset, or -1. */
static long escape_at(weir_bytes text, size_t at)
{
    if (at + ESCAPE_SIZE > text.size || text.data[at] != '\\' || text.data[at + 1] != 'u') {
        return -1;
    }
    char digits[5] = {0};
    memcpy(digits, text.data + at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void rewrite_pair(struct json_scan *scan, size_t at, long high, long low)
{
    long code = 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00);
    if ((code & 0xF800) == 0xD800) {
        char utf8[] = {(char)(0xF0 | code >> 18), (char)(0x80 | (code >> 12 & 0x3F)),
                       (char)(0x80 | (code >> 6 & 0x3F)), (char)(0x80 | (code & 0x3F))};
        rewrite(scan, at, 2 * ESCAPE_SIZE, (weir_bytes){utf8, sizeof utf8});
    }
}

/* Goes over a string's content, from `at` to `end`. */
static void rewrite_escapes(struct json_scan *scan, size_t at, size_t end, bool is_name)
{
    weir_bytes text = {scan->text.data, end};
    for (; at < end; at++) {
        if (text.data[at] != '\\') {
            continue;
        }
        long code = escape_at(text, at);
        long next = code >= 0xD800 && code < 0xDC00 ? escape_at(text, at + ESCAPE_SIZE) : -1;
        if (next >= 0xDC00 && next < 0xE000) {
            rewrite_pair(scan, at, code, next);
        } else if (code == 0 && is_name) {
            rewrite(scan, at, 1, (weir_bytes){&(char){JSON_NUL_MARK}, 1});
        }
        at++; /* what is escaped may be a backslash */
    }
}

static weir_status scan_string(struct json_scan *scan)
{
    weir_bytes text = scan->text;
    char quote = text.data[scan->at];
    if (scan->strict && quote == '\'') {
        return json_scan_refuse(scan->error, "a single quote, where JSON needs a double one,",
                                scan->at);
    }
    size_t start = scan->at + 1;
    size_t end = start;
    bool has_escapes = false;
    for (; end < text.size && text.data[end] != quote; end++) {
        scan->all_bits |= (unsigned char)text.data[end];
        if (text.data[end] == '\\') {
            has_escapes = true;
            end++;
        } else if (scan->strict && (unsigned char)text.data[end] < ' ') {
            return json_scan_refuse(scan->error, "a control character that is not escaped", end);
        }
    }
    scan->at = end + 1;
    if (has_escapes && scan->at <= text.size) {
        size_t next = scan->at;
        while (next < text.size && isspace((unsigned char)text.data[next])) {
            next++;
        }
        rewrite_escapes(scan, start, end, next < text.size && text.data[next] == ':');
    }
    return WEIR_OK;
}

/* Takes the first character off, if it is one of those. */
static bool take_one(weir_bytes *rest, const char *characters)
{
    if (rest->size == 0 || !strchr(characters, rest->data[0])) {
        return false;
    }
    *rest = (weir_bytes){rest->data + 1, rest->size - 1};
    return true;
}

static size_t take_digits(weir_bytes *rest)
{
    size_t count = 0;
    while (count < rest->size && isdigit((unsigned char)rest->data[count])) {
        count++;
    }
    *rest = (weir_bytes){rest->data + count, rest->size - count};
    return count;
}

static bool is_number(weir_bytes rest)
{
    take_one(&rest, "-");
    if (!take_one(&rest, "0") && take_digits(&rest) == 0) {
        return false;
    }
    if (take_one(&rest, ".") && take_digits(&rest) == 0) {
        return false;
    }
    if (take_one(&rest, "eE")) {
        take_one(&rest, "+-");
        return take_digits(&rest) > 0 && rest.size == 0;
    }
    return rest.size == 0;
}

static bool is_unsafe_integer(weir_bytes number)
{
    weir_bytes rest = number;
    take_one(&rest, "-");
    return bytes_is(number, "-0") || (take_digits(&rest) > MAX_SAFE_DIGITS && rest.size == 0);
}

static bool has_exponent_of_zeros(weir_bytes number)
{
    size_t size = number.size;
    while (size > 0 && number.data[size - 1] == '0') {
        size--;
    }
    return size > 0 && size < number.size && number.data[size - 1] == 'e';
}

static weir_status refuse_word(const struct json_scan *scan, weir_bytes word)
{
    size_t at = (size_t)(word.data - scan->text.data);
    take_one(&word, "+-");
    if (bytes_is_word(word, "NaN") || bytes_is_word(word, "Infinity") ||
        bytes_is_word(word, "Inf")) {
        return error_set(scan->error, WEIR_INVALID,
                         "not JSON: %.*s at byte %zu; JSON has no such number, so write null or a "
                         "string",
                         BYTES_ARG(word), at + 1);
    }
    return json_scan_refuse(scan->error, "neither a number nor true, false or null", at);
}

static bool is_in_word(char c)
{
    return text_is_unreserved((unsigned char)c) || c == '+';
}

static weir_status scan_word(struct json_scan *scan)
{
    weir_bytes word = {scan->text.data + scan->at, 0};
    for (; scan->at < scan->text.size && is_in_word(scan->text.data[scan->at]); scan->at++) {
        word.size++;
    }
    if (has_exponent_of_zeros(word)) {
        rewrite(scan, scan->at, 0, bytes_of("0"));
    } else if (is_unsafe_integer(word)) {
        rewrite(scan, scan->at, 0, bytes_of("e0"));
    }
    if (!scan->strict || is_number(word) || bytes_is(word, "true") || bytes_is(word, "false") ||
        bytes_is(word, "null")) {
        return WEIR_OK;
    }
    return refuse_word(scan, word);
}

static weir_status scan_punctuation(struct json_scan *scan)
{
    char c = scan->text.data[scan->at++];
    if (c == '{' && !scan->strict && ++scan->objects > JSON_MAX_OBJECTS) {
        return error_set(scan->error, WEIR_INVALID, "JSON of more than %d objects",
                         JSON_MAX_OBJECTS);
    }
    if ((c == ',' || c == '[' || c == '{') && ++scan->values > JSON_MAX_VALUES) {
        return error_set(scan->error, WEIR_INVALID, "JSON of more than %d values", JSON_MAX_VALUES);
    }
    return WEIR_OK;
}

static weir_status scan_text(struct json_scan *scan)
{
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && scan->at < scan->text.size) {
        char c = scan->text.data[scan->at];
        if (c == '"' || c == '\'') {
            status = scan_string(scan);
        } else if (is_in_word(c)) {
            status = scan_word(scan);
        } else {
            status = scan_punctuation(scan);
        }
    }
    return status;
}

weir_status json_scan(weir_bytes text, bool strict, struct buffer *rewritten, weir_error *error)
{
    struct json_scan scan = {
        .text = text, .strict = strict, .error = error, .values = 1, .rewritten = rewritten};
    weir_status status = scan_text(&scan);
    if (status != WEIR_OK) {
        return status;
    }
    if (strict && scan.all_bits >= 0x80 && !text_is_utf8(text)) {
        return error_set(error, WEIR_INVALID, "not JSON: the text is not UTF-8");
    }
    if (scan.copied > 0) {
        rewrite(&scan, text.size, 0, bytes_of("")); /* copies the rest */
    }
    return rewritten->failed ? error_no_memory(error) : WEIR_OK;
}

void json_scan_restore_number(char *number)
{
    if (has_exponent_of_zeros(bytes_of(number))) {
        size_t size = strlen(number) - 1;
        number[number[size - 1] == 'e' ? size - 1 : size] = '\0';
    }
}
