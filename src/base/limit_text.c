#include "base/limit_text.h"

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

/* Takes what comes before the first blank off `text`, and the blanks after it. */
static weir_bytes token_take(weir_bytes *text)
{
    weir_bytes token = {text->data, 0};
    while (token.size < text->size && !strchr(" \t\r\n", text->data[token.size])) {
        token.size++;
    }
    *text = bytes_trim((weir_bytes){text->data + token.size, text->size - token.size});
    return token;
}

/* Takes a number of credits, or a size. */
static bool amount_take(weir_bytes *text, double *amount, bool *sized)
{
    if (!number_take(text, amount)) {
        return false;
    }
    weir_bytes rest = *text;
    uint64_t unit = size_unit(word_take(&rest));
    if (unit > 0) {
        *sized = true;
        *amount *= (double)unit;
        *text = rest;
    }
    return true;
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

/* One limit as it is being read. `whole` is all of its tag's text, for errors. */
struct reading {
    weir_bytes whole, rest;
    double count, period;
    weir_bytes cost;
    bool has_burst;
};

static weir_status read_count_and_period(struct reading *reading, struct limit *limit,
                                         weir_error *error)
{
    weir_bytes *rest = &reading->rest;
    weir_bytes begins = *rest;
    bool counted = amount_take(rest, &reading->count, &limit->sized);
    if (counted && rest->size == 0) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" needs a period, such as %.*s/s",
                         BYTES_ARG(reading->whole), BYTES_ARG(begins));
    }
    if (!counted || rest->data[0] != '/') {
        return invalid(reading->whole,
                       "needs a count and a period, such as 50/s, 3000/min or 5MiB/s", error);
    }
    *rest = bytes_trim((weir_bytes){rest->data + 1, rest->size - 1});
    double units = 1;
    number_take(rest, &units);
    reading->period = units * (double)duration_unit(word_take(rest));
    if (reading->period < 1) {
        return invalid(
            reading->whole,
            "needs a period after the \"/\", such as 50/s, 50/10s, 50/min, 50/h or 50/30d", error);
    }
    return WEIR_OK;
}

static bool is_at_and(weir_bytes text)
{
    return bytes_is_word(word_take(&text), "and");
}

/* Reads what may follow the period, in any order, up to "and" or the end. */
static weir_status read_qualifiers(struct reading *reading, struct limit *limit, weir_error *error)
{
    weir_bytes *rest = &reading->rest;
    while (rest->size > 0 && !is_at_and(*rest)) {
        weir_bytes word = word_take(rest);
        if (bytes_is_word(word, "burst") && !reading->has_burst &&
            amount_take(rest, &limit->rate.burst, &limit->sized)) {
            reading->has_burst = true;
        } else if (bytes_is_word(word, "quota") && !limit->rate.quota) {
            limit->rate.quota = true;
        } else if (bytes_is_word(word, "cost") && !reading->cost.data && rest->size > 0) {
            reading->cost = token_take(rest);
        } else {
            return invalid(reading->whole,
                           "can only go on with a burst, quota, a cost or \"and\", such as 50/s "
                           "burst 10 and 90000/h quota cost /tokens",
                           error);
        }
    }
    return WEIR_OK;
}

static weir_status make_rate(const struct reading *reading, struct limit *limit, weir_error *error)
{
    struct rate *rate = &limit->rate;
    double count = reading->count;
    if (rate->quota && reading->has_burst) {
        return invalid(reading->whole,
                       "has a quota with a burst; to spread a quota, join a rate to it, such as "
                       "1000/h quota and 5/s burst 10",
                       error);
    }
    if (rate->quota && limit->sized && count > 1) {
        count = floor(count);
    }
    if (rate->quota && count != floor(count)) {
        return invalid(reading->whole, "needs a whole count for a quota, such as 1/2h quota",
                       error);
    }
    if (!make_fraction(count, reading->period, rate)) {
        return invalid(reading->whole,
                       "is too large or too small for a rate; write one such as 50/s, or unlimited",
                       error);
    }
    if (reading->has_burst && (rate->burst < 1 || rate->burst >= (double)RATE_MAX)) {
        return invalid(reading->whole,
                       "needs a burst of at least 1, and below 2^62, such as 50/s burst 10", error);
    }
    return WEIR_OK;
}

/* Takes one limit off the front of `*rest`. Its name is for now the text of its own cost. */
static weir_status read_limit(struct arena *arena, weir_bytes whole, weir_bytes *rest,
                              struct limit *limit, weir_error *error)
{
    struct reading reading = {.whole = whole, .rest = *rest};
    weir_status status = WEIR_OK;
    *limit = (struct limit){.cost.fixed = 1};
    if (!bytes_is_word(word_take(&reading.rest), "unlimited") ||
        (reading.rest.size > 0 && !is_at_and(reading.rest))) {
        reading.rest = *rest;
        status = read_count_and_period(&reading, limit, error);
        if (status == WEIR_OK) {
            status = read_qualifiers(&reading, limit, error);
        }
        if (status == WEIR_OK) {
            status = make_rate(&reading, limit, error);
        }
    }
    if (status == WEIR_OK && reading.cost.data) {
        limit->has_own_cost = true;
        status = cost_parse(arena, reading.cost, &limit->cost, error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    weir_bytes text = {rest->data, rest->size - reading.rest.size};
    *rest = reading.rest;
    limit->text = arena_copy(arena, bytes_trim(text)).data;
    limit->name = arena_format(arena, "%.*s", (int)reading.cost.size,
                               reading.cost.data ? reading.cost.data : "")
                      .data;
    return limit->text && limit->name ? WEIR_OK : error_no_memory(error);
}

static weir_status read_limits(struct arena *arena, weir_bytes text, struct tag_limits *limits,
                               weir_error *error)
{
    struct limit items[LIMIT_MAX_JOINED];
    weir_bytes rest = text;
    do {
        if (limits->count == LIMIT_MAX_JOINED) {
            return error_set(
                error, WEIR_INVALID,
                "\"%.*s\" joins more than %d limits; keep those that can bind, such as "
                "50/s and 90000/h quota",
                BYTES_ARG(text), LIMIT_MAX_JOINED);
        }
        weir_status status = read_limit(arena, text, &rest, &items[limits->count++], error);
        if (status != WEIR_OK) {
            return status;
        }
    } while (word_take(&rest).size > 0); /* which can only be "and" */
    limits->items = arena_take(arena, limits->count * sizeof *items);
    if (!limits->items) {
        return error_no_memory(error);
    }
    memcpy(limits->items, items, limits->count * sizeof *items);
    return WEIR_OK;
}

static weir_status check_tag(const struct limit_set *set, weir_bytes tag, weir_bytes text,
                             weir_error *error)
{
    if (tag.size == 0) {
        return invalid(text, "needs a tag before each rate, such as read=100/s, write=5/s", error);
    }
    if (tag.size > LIMIT_MAX_TAG_SIZE || !text_is_utf8(tag)) {
        return error_set(error, WEIR_INVALID,
                         "the tag \"%.*s\" must be UTF-8 of at most %d bytes, such as read=100/s",
                         BYTES_ARG(tag), LIMIT_MAX_TAG_SIZE);
    }
    for (size_t i = 0; i < set->tag_count; i++) {
        if (bytes_is(tag, set->tags[i].tag)) {
            return error_set(error, WEIR_INVALID,
                             "the tag \"%.*s\" has two rates; join them, such as %.*s=100/s and "
                             "1000/min",
                             BYTES_ARG(tag), BYTES_ARG(tag));
        }
    }
    if (set->tag_count == LIMIT_MAX_TAGS) {
        return error_set(error, WEIR_INVALID,
                         "a limit can have at most %d tags; for more, use a key-rate such as 5/s",
                         LIMIT_MAX_TAGS);
    }
    return WEIR_OK;
}

static weir_status add_tag(struct limit_set *set, weir_bytes text, weir_bytes whole,
                           weir_error *error)
{
    struct tag_limits limits = {0};
    if (set->tagged) {
        weir_bytes tag = bytes_trim(bytes_cut(&text, '='));
        weir_status status = check_tag(set, text.data ? tag : (weir_bytes){0}, whole, error);
        if (status != WEIR_OK) {
            return status;
        }
        limits.tag = arena_copy(&set->arena, tag).data;
        if (!limits.tag) {
            return error_no_memory(error);
        }
    }
    weir_status status = read_limits(&set->arena, bytes_trim(text), &limits, error);
    if (status == WEIR_OK) {
        set->tags[set->tag_count++] = limits;
    }
    return status;
}

weir_status limit_text_read(struct limit_set *set, weir_error *error)
{
    weir_bytes whole = bytes_trim(bytes_of(set->text));
    set->tagged = strchr(set->text, '=') != NULL;
    if (!set->tagged) {
        return add_tag(set, whole, whole, error);
    }
    weir_status status = WEIR_OK;
    for (weir_bytes rest = whole; status == WEIR_OK && rest.size > 0;) {
        status = add_tag(set, bytes_cut(&rest, ','), whole, error);
    }
    return status;
}
