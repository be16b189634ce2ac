/* Finding an option by its name, or by a name that is nearly right. */
#include "base/error.h"
#include "config/option.h"

/* A name without what does not count. No option's is as long as this has room for. */
struct plain_name {
    char letters[40];
    size_t size;
};

static struct plain_name plain(weir_bytes name)
{
    struct plain_name out = {0};
    for (size_t i = 0; i < name.size && out.size < sizeof out.letters - 1; i++) {
        char c = name.data[i];
        if (c != '-' && c != '_') {
            out.letters[out.size++] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
        }
    }
    return out;
}

bool option_names_match(weir_bytes a, weir_bytes b)
{
    return strcmp(plain(a).letters, plain(b).letters) == 0;
}

/* The option of which that name is one property, or NULL. */
static const char *option_of_property(const char *name)
{
    static const char *const families[] = {KAFKA_PREFIX "*", SINK_KAFKA_PREFIX "*"};
    weir_bytes property = bytes_of(name);
    weir_bytes prefix = bytes_cut(&property, '.');
    for (size_t i = 0; property.size > 0 && i < COUNT_OF(families); i++) {
        if (option_names_match(prefix, (weir_bytes){families[i], strcspn(families[i], ".")})) {
            return families[i];
        }
    }
    return NULL;
}

const char *option_property(const char *name)
{
    return option_of_property(name) ? strchr(name, '.') + 1 : NULL;
}

const struct option *option_find(const char *name)
{
    const char *family = option_of_property(name);
    weir_bytes wanted = bytes_of(family ? family : name);
    const struct option *option;
    for (size_t i = 0; (option = option_at(i)); i++) {
        if (option_names_match(wanted, bytes_of(option->about.name))) {
            return option;
        }
    }
    return NULL;
}

/* Letters added, dropped, changed or swapped with their neighbour. */
static size_t typing_errors(const struct plain_name *a, const struct plain_name *b)
{
    size_t cost[sizeof a->letters][sizeof b->letters];
    for (size_t i = 0; i <= a->size; i++) {
        for (size_t j = 0; j <= b->size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            const char *x = &a->letters[i - 1];
            const char *y = &b->letters[j - 1];
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (*x != *y));
            if (i > 1 && j > 1 && x[0] == y[-1] && x[-1] == y[0]) {
                best = MIN(best, cost[i - 2][j - 2] + 1);
            }
            cost[i][j] = best;
        }
    }
    return cost[a->size][b->size];
}

const struct option *option_nearest(const char *name, size_t *distance)
{
    struct plain_name typed = plain(bytes_of(name));
    const struct option *nearest = NULL;
    *distance = SIZE_MAX;
    const struct option *option;
    for (size_t i = 0; (option = option_at(i)); i++) {
        struct plain_name known = plain(bytes_of(option->about.name));
        size_t errors = typing_errors(&typed, &known);
        bool related = typed.size >= 4 && (strstr(known.letters, typed.letters) ||
                                           strstr(typed.letters, known.letters));
        if (errors < *distance && (related || errors <= (typed.size + 1) / 3)) {
            nearest = option;
            *distance = errors;
        }
    }
    return nearest;
}

int option_name_size(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return (int)MIN(size, 100);
}

weir_status option_unknown(const char *place, const char *name, weir_error *error)
{
    size_t distance;
    const struct option *meant = option_nearest(name, &distance);
    int size = place == name ? option_name_size(name) : (int)strlen(place);
    if (!meant) {
        return error_set(error, WEIR_INVALID, "%.*s: no such option; `weir --help` lists them",
                         size, place);
    }
    return error_set(error, WEIR_INVALID, "%.*s: no such option; did you mean %s%s?", size, place,
                     after_prefix(place, "--") ? "--" : "", meant->about.name);
}
