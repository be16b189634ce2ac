#include "base/limit.h"

#include <math.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Takes letters off the front of `text`, and the blanks after them. */
static weir_bytes word_take(weir_bytes *text)
{
    weir_bytes word = {text->data, 0};
    while (word.size < text->size && is_letter(text->data[word.size])) {
        word.size++;
    }
    *text = bytes_trim((weir_bytes){text->data + word.size, text->size - word.size});
    return word;
}

/* All of `text`, as a number of credits or a size. */
static bool read_amount(weir_bytes text, double *amount, bool *bytes)
{
    text = bytes_trim(text);
    if (!number_take(&text, amount)) {
        return false;
    }
    if (text.size == 0) {
        return true;
    }
    *bytes = true;
    *amount *= (double)size_unit(text);
    return size_unit(text) > 0;
}

/* Makes a count such as 0.25 whole, by lengthening the period. */
static bool make_fraction(double count, double nanoseconds, struct rate *rate)
{
    if (count >= (double)RATE_MAX || nanoseconds >= (double)RATE_MAX) {
        return false;
    }
    weir_duration period = llround(nanoseconds);
    while (fabs(count - round(count)) > count * 1e-12 && period < RATE_MAX / 10) {
        count *= 10;
        period *= 10;
    }
    rate->count = (uint64_t)(count + count * 1e-12 * (count < 1e11));
    rate->period = period;
    return rate->count > 0 || count == 0;
}

static weir_status invalid(weir_bytes text, const char *complaint, weir_error *error)
{
    return error_set(error, WEIR_INVALID, "\"%.*s\" %s", BYTES_ARG(text), complaint);
}

static weir_status read_rate(weir_bytes text, struct rate *rate, bool *bytes, weir_error *error)
{
    *rate = (struct rate){0};
    if (bytes_is_word(text, "unlimited")) {
        return WEIR_OK;
    }
    weir_bytes rest = text;
    double count;
    if (!read_amount(bytes_cut(&rest, '/'), &count, bytes)) {
        return invalid(text, "needs a count and a period, such as 50/s, 3000/min or 5MiB/s", error);
    }
    if (!rest.data) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" needs a period, such as %.*s/s",
                         BYTES_ARG(text), BYTES_ARG(text));
    }
    rest = bytes_trim(rest);
    double units = 1;
    number_take(&rest, &units);
    double period = units * (double)duration_unit(word_take(&rest));
    if (period < 1) {
        return invalid(text, "needs a period after the \"/\", such as s, 10s, min or h", error);
    }
    if (!make_fraction(count, period, rate)) {
        return invalid(text, "is too large or too small for a rate", error);
    }
    if (rest.size == 0) {
        return WEIR_OK;
    }
    if (!bytes_is_word(word_take(&rest), "burst") || !read_amount(rest, &rate->burst, bytes)) {
        return invalid(text, "can only end in a burst, such as 50/s burst 10", error);
    }
    if (rate->burst < 1 || rate->burst >= (double)RATE_MAX) {
        return invalid(text, "needs a burst of at least 1, and below 2^62", error);
    }
    return WEIR_OK;
}

static weir_status check_tag(const struct limit *limit, weir_bytes tag, weir_bytes text,
                             weir_error *error)
{
    if (tag.size == 0) {
        return invalid(text, "needs a tag before each rate, such as read=100/s, write=5/s", error);
    }
    if (tag.size > LIMIT_MAX_TAG_SIZE || !text_is_utf8(tag)) {
        return error_set(error, WEIR_INVALID, "the tag \"%.*s\" must be UTF-8 of at most %d bytes",
                         BYTES_ARG(tag), LIMIT_MAX_TAG_SIZE);
    }
    for (size_t i = 0; i < limit->count; i++) {
        if (bytes_equal(limit->parts[i].tag, tag)) {
            return error_set(error, WEIR_INVALID, "the tag \"%.*s\" has two rates; give it one",
                             BYTES_ARG(tag));
        }
    }
    if (limit->count == LIMIT_MAX_TAGS) {
        return error_set(error, WEIR_INVALID, "a limit can have at most %d tags", LIMIT_MAX_TAGS);
    }
    return WEIR_OK;
}

static weir_status add_part(struct limit *limit, weir_bytes text, weir_bytes whole,
                            weir_error *error)
{
    struct limit_part part = {0};
    weir_status status = WEIR_OK;
    if (limit->facts.tagged) {
        weir_bytes tag = bytes_trim(bytes_cut(&text, '='));
        part.tag = text.data ? tag : (weir_bytes){0};
        status = check_tag(limit, part.tag, whole, error);
    }
    if (status == WEIR_OK) {
        status = read_rate(bytes_trim(text), &part.rate, &limit->facts.bytes, error);
    }
    if (status == WEIR_OK) {
        limit->facts.unlimited &= rate_is_unlimited(part.rate);
        limit->parts[limit->count++] = part;
    }
    return status;
}

weir_status limit_parse(const char *text, struct limit *limit, weir_error *error)
{
    if (!text) {
        return error_set(error, WEIR_INVALID, "a limit is needed, such as 50/s or unlimited");
    }
    weir_bytes whole = bytes_trim(bytes_of(text));
    limit->count = 0;
    limit->facts = (struct limit_facts){.tagged = strchr(text, '=') != NULL, .unlimited = true};
    if (!limit->facts.tagged) {
        return add_part(limit, whole, whole, error);
    }
    weir_status status = WEIR_OK;
    for (weir_bytes rest = whole; status == WEIR_OK && rest.size > 0;) {
        status = add_part(limit, bytes_cut(&rest, ','), whole, error);
    }
    return status;
}

weir_status limit_check(const char *text, struct limit_facts *facts, weir_error *error)
{
    struct limit limit;
    weir_status status = limit_parse(text, &limit, error);
    if (status == WEIR_OK && facts) {
        *facts = limit.facts;
    }
    return status;
}
