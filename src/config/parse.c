/* Turning an option's text into its field of the settings. */
#include "base/error.h"
#include "base/limit.h"
#include "base/units.h"
#include "config/option.h"
#include "port/filter.h"

union field {
    const char *text;
    bool on;
    int choice;
    uint32_t count;
    weir_duration duration;
    uint64_t size;
    struct selector selector;
    struct cost cost;
    struct filter filter;
    struct retry_schedule backoff;
};

_Static_assert(sizeof(enum start) == sizeof(int), "a choice is stored as an int");

static bool is_its_word(const struct option *option, weir_bytes text)
{
    return option->word && bytes_is_word(text, option->word);
}

/* The index of `text` among words that are separated by bars, or -1. */
static int find_word(const char *words, weir_bytes text, weir_bytes *word)
{
    weir_bytes rest = bytes_of(words);
    for (int index = 0; rest.data; index++) {
        *word = bytes_cut(&rest, '|');
        if (option_names_match(*word, text)) {
            return index;
        }
    }
    return -1;
}

static weir_status parse_switch(weir_bytes *text, bool *on, weir_error *error)
{
    weir_bytes word;
    int index = find_word("false|true|no|yes|off|on|0|1", *text, &word);
    if (index < 0) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" must be true or false", BYTES_ARG(*text));
    }
    *on = index % 2 == 1;
    *text = bytes_of(*on ? "true" : "false");
    return WEIR_OK;
}

static weir_status parse_choice(const struct option *option, weir_bytes *text, int *choice,
                                weir_error *error)
{
    /* Most loggers say "warn". */
    weir_bytes word;
    int index = find_word(option->about.value,
                          bytes_is_word(*text, "warn") ? bytes_of("warning") : *text, &word);
    if (index < 0) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" must be one of %s", BYTES_ARG(*text),
                         option->about.value);
    }
    *choice = index + (int)option->min;
    *text = word;
    return WEIR_OK;
}

static weir_status parse_choices(const struct option *option, weir_bytes text, int *choices,
                                 weir_error *error)
{
    *choices = 0;
    while (text.data) {
        weir_bytes word;
        weir_bytes given = bytes_trim(bytes_cut(&text, ','));
        int index = find_word(option->about.value, given, &word);
        if (index < 0) {
            return error_set(error, WEIR_INVALID,
                             "\"%.*s\" must be one of %s, or several with commas", BYTES_ARG(given),
                             option->about.value);
        }
        *choices |= 1 << index;
    }
    return WEIR_OK;
}

/* The value of up to 18 digits, or -1. */
static int64_t whole_number(weir_bytes text)
{
    int64_t number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || i == 18) {
            return -1;
        }
        number = number * 10 + (text.data[i] - '0');
    }
    return text.size > 0 ? number : -1;
}

static weir_status parse_count(const struct option *option, weir_bytes text, uint32_t *count,
                               weir_error *error)
{
    if (is_its_word(option, text)) {
        *count = AUTOMATIC;
        return WEIR_OK;
    }
    int64_t number = whole_number(text);
    if (number < option->min || number > option->max) {
        return error_set(error, WEIR_INVALID,
                         "\"%.*s\" must be a whole number from %lld to %lld%s%s", BYTES_ARG(text),
                         (long long)option->min, (long long)option->max,
                         option->word ? ", or " : "", option->word ? option->word : "");
    }
    *count = (uint32_t)number;
    return WEIR_OK;
}

static weir_status parse_duration(const struct option *option, weir_bytes text,
                                  weir_duration *duration, weir_error *error)
{
    if (is_its_word(option, text)) {
        *duration = WEIR_FOREVER;
        return WEIR_OK;
    }
    weir_status status = duration_parse(text, duration, error);
    if (status == WEIR_OK && (*duration < option->min || *duration > option->max)) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" must be from %s to %s%s%s", BYTES_ARG(text),
                         duration_text(option->min).text, duration_text(option->max).text,
                         option->word ? ", or " : "", option->word ? option->word : "");
    }
    return status;
}

static weir_status parse_size(const struct option *option, weir_bytes text, uint64_t *size,
                              weir_error *error)
{
    uint64_t min = (uint64_t)option->min;
    uint64_t max = (uint64_t)option->max;
    weir_status status = size_parse(text, size, error);
    if (status == WEIR_OK && (*size < min || *size > max)) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" must be from %s to %s", BYTES_ARG(text),
                         size_text(min).text, size_text(max).text);
    }
    return status;
}

static weir_status parse_range(const struct option *option, weir_bytes text,
                               struct backoff *backoff, weir_error *error)
{
    const char *dots = strstr(text.data, "..");
    weir_bytes first = {text.data, dots ? (size_t)(dots - text.data) : text.size};
    weir_status status = parse_duration(option, first, &backoff->first, error);
    if (status == WEIR_OK) {
        status = parse_duration(option, dots ? bytes_of(dots + 2) : text, &backoff->max, error);
    }
    if (status != WEIR_OK || backoff->first > backoff->max) {
        return error_set(error, WEIR_INVALID,
                         "\"%.*s\" must be the first wait and the longest, such as 1s..60s, and "
                         "%s at most",
                         BYTES_ARG(text), duration_text(option->max).text);
    }
    return WEIR_OK;
}

static weir_status parse_backoff(const struct option *option, weir_bytes text,
                                 struct retry_schedule *schedule, weir_error *error)
{
    *schedule = (struct retry_schedule){.range.first = WEIR_FOREVER};
    if (!memchr(text.data, ',', text.size)) {
        return parse_range(option, text, &schedule->range, error);
    }
    for (weir_bytes rest = text; rest.data;) {
        weir_duration step;
        if (schedule->step_count == MAX_RETRY_STEPS ||
            parse_duration(option, bytes_trim(bytes_cut(&rest, ',')), &step, error) != WEIR_OK) {
            return error_set(error, WEIR_INVALID,
                             "\"%.*s\" must be up to %d waits of %s at most, such as 5s,5min,2h",
                             BYTES_ARG(text), MAX_RETRY_STEPS, duration_text(option->max).text);
        }
        schedule->steps[schedule->step_count++] = step;
        schedule->range.first = MIN(schedule->range.first, step);
        schedule->range.max = MAX(schedule->range.max, step);
    }
    return WEIR_OK;
}

static weir_status check_address(const struct option *option, weir_bytes text, weir_error *error)
{
    const char *colon = strrchr(text.data, ':');
    int64_t port = whole_number(colon ? bytes_of(colon + 1) : text);
    bool bracketed = colon && text.data[0] == '[' && colon[-1] == ']';
    bool plain = !colon || colon == strchr(text.data, ':');
    if (is_its_word(option, text) || (port >= 0 && port <= UINT16_MAX && (plain || bracketed))) {
        return WEIR_OK;
    }
    return error_set(error, WEIR_INVALID,
                     "\"%.*s\" must be a port, or a host and a port, such as 9090, 0.0.0.0:9090 "
                     "or [::1]:9090",
                     BYTES_ARG(text));
}

static weir_status check_header(weir_bytes text, weir_error *error)
{
    size_t name = strspn(text.data, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                    "0123456789!#$%&'*+-.^_`|~");
    if (name == 0 || text.data[name] != ':') {
        return error_set(error, WEIR_INVALID,
                         "needs a name, a colon and a value, such as \"X-Source: weir\"");
    }
    for (size_t i = name; i < text.size; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if ((c < ' ' && c != '\t') || c == 0x7F) {
            return error_set(error, WEIR_INVALID,
                             "the value of %.*s holds a line break or another control character: "
                             "remove it",
                             (int)name, text.data);
        }
    }
    return WEIR_OK;
}

static weir_status parse_field(const struct option *option, weir_bytes *text, struct arena *arena,
                               union field *field, weir_error *error)
{
    switch (option->type) {
    case TYPE_SWITCH:
        return parse_switch(text, &field->on, error);
    case TYPE_CHOICE:
        return parse_choice(option, text, &field->choice, error);
    case TYPE_CHOICES:
        return parse_choices(option, *text, &field->choice, error);
    case TYPE_COUNT:
        return parse_count(option, *text, &field->count, error);
    case TYPE_DURATION:
        return parse_duration(option, *text, &field->duration, error);
    case TYPE_SIZE:
        return parse_size(option, *text, &field->size, error);
    case TYPE_SELECTOR:
        return selector_parse(arena, *text, &field->selector, error);
    case TYPE_COST:
        return cost_parse(arena, *text, &field->cost, error);
    case TYPE_FILTER:
        return filter_parse(arena, *text, &field->filter, error);
    case TYPE_BACKOFF:
        return parse_backoff(option, *text, &field->backoff, error);
    case TYPE_ADDRESS:
        return check_address(option, *text, error);
    case TYPE_HEADER:
        return check_header(*text, error);
    case TYPE_LIMIT:
        field->text = is_its_word(option, *text) ? NULL : text->data;
        return field->text ? limit_check(text->data, error) : WEIR_OK;
    default:
        field->text = text->data;
        return WEIR_OK;
    }
}

weir_status option_parse(const struct option *option, const char **text, struct arena *arena,
                         void *fields, weir_error *error)
{
    union field field;
    weir_bytes value = bytes_of(*text);
    weir_status status = parse_field(option, &value, arena, &field, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (value.data != *text && !(*text = arena_copy(arena, value).data)) {
        return error_no_memory(error);
    }
    if (fields) {
        memcpy((char *)fields + option->offset, &field, option->size);
    }
    return WEIR_OK;
}

void option_reset(const struct option *option, void *fields)
{
    union field field;
    memset(&field, 0, sizeof field);
    if (option->about.initial && !option->by_source) {
        /* No default allocates or fails. */
        struct arena unused = {0};
        weir_bytes initial = bytes_of(option->about.initial);
        parse_field(option, &initial, &unused, &field, NULL);
    }
    memcpy((char *)fields + option->offset, &field, option->size);
}
