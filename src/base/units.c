#include "base/units.h"

#include <stdio.h>

#include "base/error.h"

struct unit {
    const char *name;
    int64_t worth;
};

#define MINUTE WEIR_SECONDS(60)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

/* Each table starts with the units that are written, in rising order. */
enum { WRITTEN_DURATIONS = 7, WRITTEN_SIZES = 5 };

/* clang-format off */
static const struct unit durations[] = {
    {"ns", 1}, {"us", 1000}, {"ms", WEIR_MILLIS(1)}, {"s", WEIR_SECONDS(1)},
    {"min", MINUTE}, {"h", HOUR}, {"d", DAY},
    {"sec", WEIR_SECONDS(1)}, {"second", WEIR_SECONDS(1)}, {"seconds", WEIR_SECONDS(1)},
    {"m", MINUTE}, {"minute", MINUTE}, {"minutes", MINUTE},
    {"hr", HOUR}, {"hour", HOUR}, {"hours", HOUR}, {"day", DAY}, {"days", DAY}, {0},
};

static const struct unit sizes[] = {
    {"B", 1}, {"KiB", 1LL << 10}, {"MiB", 1LL << 20}, {"GiB", 1LL << 30}, {"TiB", 1LL << 40},
    {"kB", 1000}, {"MB", 1000000}, {"GB", 1000000000}, {"TB", 1000000000000},
    {"Ki", 1LL << 10}, {"Mi", 1LL << 20}, {"Gi", 1LL << 30}, {"Ti", 1LL << 40}, {0},
};
/* clang-format on */

static int64_t worth_of(const struct unit *units, weir_bytes word)
{
    while (units->name && !bytes_is_word(word, units->name)) {
        units++;
    }
    return units->worth;
}

weir_duration duration_unit(weir_bytes word)
{
    return worth_of(durations, word);
}

uint64_t size_unit(weir_bytes word)
{
    return (uint64_t)worth_of(sizes, word);
}

/* Not strtod, which follows the host program's locale. */
bool number_take(weir_bytes *text, double *number)
{
    double whole = 0;
    double scale = 0; /* 0 before the point */
    size_t digits = 0;
    size_t at = 0;
    for (; at < text->size; at++) {
        char c = text->data[at];
        if (c >= '0' && c <= '9') {
            whole = whole * 10 + (c - '0');
            scale *= 10;
            digits++;
        } else if (c == '.' && scale == 0) {
            scale = 1;
        } else {
            break;
        }
    }
    if (digits == 0 || digits > 30) {
        return false;
    }
    *number = scale > 0 ? whole / scale : whole;
    *text = bytes_trim((weir_bytes){text->data + at, text->size - at});
    return true;
}

/* Takes all up to the next digit. */
static weir_bytes unit_take(weir_bytes *text)
{
    size_t size = 0;
    while (size < text->size && (text->data[size] < '0' || text->data[size] > '9')) {
        size++;
    }
    weir_bytes unit = {text->data, size};
    *text = (weir_bytes){text->data + size, text->size - size};
    return bytes_trim(unit);
}

/* Several amounts add up if their units fall, as in 1h30m. */
static weir_status parse(const struct unit *units, const char *examples, weir_bytes text,
                         int64_t *value, weir_error *error)
{
    weir_bytes rest = bytes_trim(text);
    double total = 0.5;
    int64_t last_worth = INT64_MAX;
    do {
        double number;
        if (!number_take(&rest, &number)) {
            return error_set(error, WEIR_INVALID, "\"%.*s\" needs a number and a unit, such as %s",
                             BYTES_ARG(text), examples);
        }
        weir_bytes unit = unit_take(&rest);
        int64_t worth = worth_of(units, unit);
        bool bare_zero = number == 0 && unit.size == 0 && rest.size == 0;
        if (!bare_zero && (worth == 0 || worth >= last_worth)) {
            return error_set(error, WEIR_INVALID, "\"%.*s\" needs a %sunit, such as %s",
                             BYTES_ARG(text), unit.size > 0 ? "known " : "", examples);
        }
        total += number * (double)worth;
        last_worth = worth;
    } while (rest.size > 0);
    if (total >= 0x1p62) {
        return error_set(error, WEIR_INVALID, "\"%.*s\" is too large", BYTES_ARG(text));
    }
    *value = (int64_t)total;
    return WEIR_OK;
}

weir_status duration_parse(weir_bytes text, weir_duration *duration, weir_error *error)
{
    return parse(durations, "250ms, 10s or 5min", text, duration, error);
}

weir_status size_parse(weir_bytes text, uint64_t *size, weir_error *error)
{
    int64_t value = 0;
    weir_status status = parse(sizes, "512B, 64KiB or 16MiB", text, &value, error);
    if (status == WEIR_OK) {
        *size = (uint64_t)value;
    }
    return status;
}

static struct unit_text write_in(const struct unit *units, size_t count, int64_t value)
{
    const struct unit *unit = &units[count - 1];
    while (unit > units && value < unit->worth) {
        unit--;
    }
    long long tenths = (long long)((double)value * 10 / (double)unit->worth + 0.5);
    struct unit_text out;
    if (tenths % 10 == 0) {
        snprintf(out.text, sizeof out.text, "%lld%s", tenths / 10, unit->name);
    } else {
        snprintf(out.text, sizeof out.text, "%d.%d%s", (int)(tenths / 10), (int)(tenths % 10),
                 unit->name);
    }
    return out;
}

struct unit_text duration_text(weir_duration duration)
{
    if (duration <= 0) {
        return (struct unit_text){"0s"};
    }
    return duration == WEIR_FOREVER ? (struct unit_text){"never"}
                                    : write_in(durations, WRITTEN_DURATIONS, duration);
}

struct unit_text size_text(uint64_t size)
{
    return write_in(sizes, WRITTEN_SIZES, (int64_t)MIN(size, (uint64_t)INT64_MAX));
}
