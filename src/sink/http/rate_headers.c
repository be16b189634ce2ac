#include "sink/http/rate_headers.h"

#include <curl/curl.h>
#include <math.h>
#include <strings.h>

#include "base/units.h"
#include "client/timestamp.h"
#include "io/clock.h"

/* A reset above these is a time since 1970, in seconds or in milliseconds. */
#define EPOCH_SECONDS 1e9
#define EPOCH_MILLIS 1e12

enum family { IETF, PLAIN, OPENAI, ANTHROPIC, ZENDESK, SHOPIFY, HUBSPOT, HUBSPOT_DAILY };

enum field {
    LIMIT,
    REMAINING,
    RESET,
    WINDOW,
    WINDOW_MILLIS,
    UNIT,
    USED_OF_LIMIT, /* 32/40 */
    LIST           /* of limits, each with the parameters below */
};

/* A star stands for the limit's name. */
static const struct header {
    const char *pattern;
    enum family family;
    enum field field;
} known_headers[] = {
    {"ratelimit", IETF, LIST},
    {"ratelimit-policy", IETF, LIST},
    {"ratelimit-limit", IETF, LIMIT},
    {"ratelimit-remaining", IETF, REMAINING},
    {"ratelimit-reset", IETF, RESET},
    {"x-ratelimit-limit", PLAIN, LIMIT},
    {"x-ratelimit-remaining", PLAIN, REMAINING},
    {"x-ratelimit-reset", PLAIN, RESET},
    {"x-ratelimit-reset-after", PLAIN, RESET},
    {"x-rate-limit", PLAIN, LIMIT},
    {"x-rate-limit-limit", PLAIN, LIMIT},
    {"x-rate-limit-remaining", PLAIN, REMAINING},
    {"x-rate-limit-reset", PLAIN, RESET},
    {"x-ratelimit-limit-*", OPENAI, LIMIT},
    {"x-ratelimit-remaining-*", OPENAI, REMAINING},
    {"x-ratelimit-reset-*", OPENAI, RESET},
    {"anthropic-ratelimit-*-limit", ANTHROPIC, LIMIT},
    {"anthropic-ratelimit-*-remaining", ANTHROPIC, REMAINING},
    {"anthropic-ratelimit-*-reset", ANTHROPIC, RESET},
    {"zendesk-ratelimit-*", ZENDESK, LIST},
    {"x-shopify-shop-api-call-limit", SHOPIFY, USED_OF_LIMIT},
    {"x-hubspot-ratelimit-max", HUBSPOT, LIMIT},
    {"x-hubspot-ratelimit-remaining", HUBSPOT, REMAINING},
    {"x-hubspot-ratelimit-interval-milliseconds", HUBSPOT, WINDOW_MILLIS},
    {"x-hubspot-ratelimit-daily", HUBSPOT_DAILY, LIMIT},
    {"x-hubspot-ratelimit-daily-remaining", HUBSPOT_DAILY, REMAINING},
};

static const struct parameter {
    const char *name;
    enum field field;
} parameters[] = {
    {"q", LIMIT}, {"limit", LIMIT}, {"total", LIMIT},  {"r", REMAINING}, {"remaining", REMAINING},
    {"t", RESET}, {"reset", RESET}, {"resets", RESET}, {"w", WINDOW},    {"qu", UNIT},
};

/* What a family's headers leave unsaid. Shopify's buckets of any size drain in 20 s. */
static const struct {
    bool is_bucket;
    double window;
} implied[] = {[ANTHROPIC] = {.is_bucket = true},
               [SHOPIFY] = {.is_bucket = true, .window = 20},
               [HUBSPOT_DAILY] = {.window = 86400}};

static bool matches(const char *pattern, weir_bytes header, weir_bytes *name)
{
    weir_bytes suffix = bytes_of(pattern);
    weir_bytes prefix = bytes_cut(&suffix, '*');
    *name = (weir_bytes){0};
    if (!suffix.data) {
        return bytes_is_word(header, pattern);
    }
    if (header.size <= prefix.size + suffix.size) {
        return false;
    }
    *name = (weir_bytes){header.data + prefix.size, header.size - prefix.size - suffix.size};
    return strncasecmp(header.data, prefix.data, prefix.size) == 0 &&
           strcasecmp(name->data + name->size, suffix.data) == 0;
}

/* Whatever the letter case. */
static uint64_t id_of(enum family family, weir_bytes name)
{
    uint64_t id = family;
    for (size_t i = 0; i < name.size; i++) {
        char lower = (char)(name.data[i] | 0x20);
        id = bytes_hash((weir_bytes){&lower, 1}, id);
    }
    return id;
}

static bool names_tokens(weir_bytes name)
{
    while (name.data) {
        if (bytes_is_word(bytes_cut(&name, '-'), "tokens")) {
            return true;
        }
    }
    return false;
}

/* Finds or adds it. NULL if there are too many. */
static struct stated_limit *limit_named(struct rate_headers *headers, enum family family,
                                        weir_bytes name)
{
    uint64_t id = id_of(family, name);
    for (size_t i = 0; i < headers->count; i++) {
        if (headers->limits[i].id == id) {
            return &headers->limits[i];
        }
    }
    if (headers->count == MAX_LIMITS_READ) {
        return NULL;
    }
    struct stated_limit *limit = &headers->limits[headers->count++];
    *limit = (struct stated_limit){
        .family = (int)family,
        .id = id,
        .unit = family != IETF && names_tokens(name) ? ANNOUNCED_TOKENS : ANNOUNCED_REQUESTS,
        .has_name = name.size > 0,
        .is_bucket = implied[family].is_bucket,
        .limit = -1,
        .remaining = -1,
        .reset = -1,
        .window = implied[family].window,
        .reset_instant = -1};
    return limit;
}

static bool is_number(weir_bytes text, double *number)
{
    text = bytes_trim(text);
    return number_take(&text, number) && text.size == 0;
}

/* Early drafts put policies after the number. */
static void read_number(struct stated_limit *limit, weir_bytes text, double *number)
{
    text = bytes_cut(&text, ',');
    if (!is_number(bytes_cut(&text, ';'), number) || *number > MAX_ANNOUNCED_COUNT) {
        limit->is_nonsense = true;
    }
}

/* `text` lies in a string that ends in a NUL. */
static void read_reset(struct stated_limit *limit, weir_bytes text)
{
    double number;
    weir_duration duration;
    if (is_number(text, &number)) {
        if (number > EPOCH_SECONDS) {
            limit->reset_instant = number > EPOCH_MILLIS ? number / 1000 : number;
        } else {
            limit->reset = number;
        }
    } else if (duration_parse(text, &duration, NULL) == WEIR_OK) {
        limit->reset = to_seconds(duration);
        /* Azure has OpenAI's names for windows, and gives a bare number. */
        limit->is_bucket = limit->is_bucket || limit->family == OPENAI;
    } else {
        limit->reset_instant = text.data ? (double)timestamp_parse(text.data) / 1000 : 0;
        limit->is_nonsense = limit->is_nonsense || limit->reset_instant <= EPOCH_SECONDS;
    }
}

static void read_unit(struct stated_limit *limit, weir_bytes text)
{
    if (bytes_is(text, "\"concurrent-requests\"")) {
        limit->unit = ANNOUNCED_CONCURRENCY;
    } else if (!bytes_is(text, "\"requests\"")) {
        limit->unit = ANNOUNCED_TOKENS;
    }
}

static void read_field(struct stated_limit *limit, enum field field, weir_bytes text)
{
    double used = 0;
    switch (field) {
    case LIMIT:
        read_number(limit, text, &limit->limit);
        break;
    case REMAINING:
        read_number(limit, text, &limit->remaining);
        break;
    case RESET:
        read_reset(limit, text);
        break;
    case WINDOW:
    case WINDOW_MILLIS:
        read_number(limit, text, &limit->window);
        limit->window /= field == WINDOW ? 1 : 1000;
        break;
    case UNIT:
        read_unit(limit, text);
        break;
    case USED_OF_LIMIT:
        read_number(limit, bytes_cut(&text, '/'), &used);
        read_number(limit, text, &limit->limit);
        limit->remaining = limit->limit - used;
        break;
    case LIST:
        break;
    }
}

/* As bytes_cut, but not inside quotes, and trimmed. */
static weir_bytes cut_unquoted(weir_bytes *rest, char separator)
{
    bool quoted = false;
    size_t size = 0;
    for (; size < rest->size && (quoted || rest->data[size] != separator); size++) {
        if (rest->data[size] == '"') {
            quoted = !quoted;
        } else if (quoted && rest->data[size] == '\\' && size + 1 < rest->size) {
            size++;
        }
    }
    weir_bytes part = {rest->data, size};
    size_t taken = MIN(size + 1, rest->size);
    *rest = (weir_bytes){rest->data + taken, rest->size - taken};
    return bytes_trim(part);
}

/* `"name";r=50;t=30`, or a policy that its limit names, `100;w=10`, or only parameters. */
static void read_item(struct rate_headers *headers, enum family family, weir_bytes name,
                      weir_bytes item)
{
    weir_bytes rest = item;
    weir_bytes first = cut_unquoted(&rest, ';');
    if (first.size > 0 && (first.data[0] == '"' || !memchr(first.data, '=', first.size))) {
        name = first;
        item = rest;
    }
    struct stated_limit *limit = limit_named(headers, family, name);
    double number;
    if (limit && is_number(first, &number)) {
        read_field(limit, LIMIT, first);
    }
    while (limit && item.size > 0) {
        weir_bytes value = cut_unquoted(&item, ';');
        weir_bytes key = cut_unquoted(&value, '=');
        for (size_t i = 0; i < COUNT_OF(parameters); i++) {
            if (bytes_is_word(key, parameters[i].name)) {
                read_field(limit, parameters[i].field, bytes_trim(value));
            }
        }
    }
}

static void read_header(struct rate_headers *headers, const struct header *known, weir_bytes name,
                        weir_bytes value)
{
    if (known->field == LIST) {
        while (value.size > 0) {
            read_item(headers, known->family, name, cut_unquoted(&value, ','));
        }
        return;
    }
    struct stated_limit *limit = limit_named(headers, known->family, name);
    if (limit) {
        read_field(limit, known->field, value);
    }
}

void rate_headers_add(struct rate_headers *headers, const char *name, const char *value)
{
    weir_bytes header = bytes_of(name);
    double age;
    if (bytes_is_word(header, "date")) {
        headers->date = value;
    } else if (bytes_is_word(header, "age") && is_number(bytes_of(value), &age)) {
        headers->cached = age > 0;
    }
    for (size_t i = 0; i < COUNT_OF(known_headers); i++) {
        weir_bytes limit_name;
        if (matches(known_headers[i].pattern, header, &limit_name)) {
            read_header(headers, &known_headers[i], limit_name, bytes_trim(bytes_of(value)));
            return;
        }
    }
}

/* The receiver's clock, in seconds. Its Date is rounded down, so ours is better if they agree. */
static double receivers_time(const struct rate_headers *headers, int64_t wall_millis)
{
    double ours = (double)wall_millis / 1000;
    double theirs = headers->date ? (double)curl_getdate(headers->date, NULL) : -1;
    return theirs < 0 || (ours >= theirs && ours < theirs + 1) ? ours : theirs;
}

/* Drafts 6 and 7 tie a policy to the limit by its count. */
static double window_of(const struct rate_headers *headers, const struct stated_limit *limit)
{
    for (size_t i = 0; limit->family == IETF && !limit->has_name && i < headers->count; i++) {
        const struct stated_limit *policy = &headers->limits[i];
        if (policy->family == IETF && policy->limit == limit->limit && policy->window > 0) {
            return policy->window;
        }
    }
    return limit->window;
}

/* A receiver may send the same in the older form too, which says less. */
static bool is_repeat(const struct rate_headers *headers, const struct stated_limit *limit)
{
    for (size_t i = 0; limit->family == PLAIN && i < headers->count; i++) {
        const struct stated_limit *other = &headers->limits[i];
        if (other->family == IETF && !other->is_nonsense && other->remaining == limit->remaining) {
            return true;
        }
    }
    return false;
}

/* Returns whether it makes sense. */
static bool announce(const struct rate_headers *headers, const struct stated_limit *limit,
                     int64_t wall_millis, struct announced_limit *out)
{
    double reset = limit->reset;
    if (reset < 0 && limit->reset_instant >= 0) {
        reset = fmax(limit->reset_instant - receivers_time(headers, wall_millis), 0);
    }
    double window = window_of(headers, limit);
    double remaining = limit->unit == ANNOUNCED_CONCURRENCY ? limit->limit : limit->remaining;
    if (limit->is_nonsense || remaining < 0 ||
        fmax(reset, window) > to_seconds(MAX_ANNOUNCED_PERIOD) ||
        (limit->limit >= 0 && limit->limit < fmax(remaining, 1))) {
        return false;
    }
    *out = (struct announced_limit){.id = limit->id,
                                    .unit = limit->unit,
                                    .is_bucket = limit->is_bucket && limit->limit > 0,
                                    .limit = fmax(limit->limit, 0),
                                    .remaining = remaining,
                                    .reset = reset < 0 ? -1 : llround(reset * 1e9),
                                    .window = llround(window * 1e9)};
    return true;
}

void rate_headers_finish(const struct rate_headers *headers, int64_t wall_millis,
                         struct announcement *announcement)
{
    announcement->count = 0;
    for (size_t i = 0; i < headers->count && !headers->cached; i++) {
        const struct stated_limit *limit = &headers->limits[i];
        if (announcement->count < MAX_ANNOUNCED_LIMITS && !is_repeat(headers, limit) &&
            announce(headers, limit, wall_millis, &announcement->limits[announcement->count])) {
            announcement->count++;
        }
    }
}

static void add_header(void *headers, const char *name, const char *value)
{
    rate_headers_add(headers, name, value);
}

void rate_headers_read(struct rate_header_reader *reader, struct http_call *call,
                       struct announcement *announcement)
{
    uint64_t before = reader->replies++;
    bool is_sample = (before & (before - 1)) == 0 || call->reply.status == 429;
    if (!reader->obeys && (reader->has_told || !is_sample)) {
        return;
    }
    struct rate_headers headers = {0};
    http_reply_each_header(call, add_header, &headers);
    rate_headers_finish(&headers, clock_wall_millis(), announcement);
    if (!reader->obeys && announcement->count > 0) {
        reader->has_told = true;
        log_info(reader->logger, "the receiver states its limits in rate-limit headers; set "
                                 "rate-headers to keep within them before it refuses");
    }
}
