/* A set of limits: its life, and the names of its members. */
#include <stdlib.h>

#include "base/error.h"
#include "base/limit_text.h"

/* Whether only their order can tell the two apart. */
static bool are_alike(const struct limit *a, const struct limit *b)
{
    if (a->rate.quota != b->rate.quota || strcmp(a->name, b->name) != 0) {
        return false;
    }
    return !a->rate.quota || (a->rate.period == b->rate.period && a->sized == b->sized);
}

static bool comes_before(const struct limit *a, const struct limit *b)
{
    if (a->sized != b->sized) {
        return b->sized;
    }
    return a->rate.period != b->rate.period ? a->rate.period < b->rate.period : a < b;
}

/* Such as ",quota NANOSECONDS,cost /tokens" or ",2". Stores keep these, and no tag has a comma. */
static const char *name_of(struct arena *arena, const struct tag_limits *limits,
                           const struct limit *limit)
{
    int number = 1;
    for (const struct limit *other = limits->items; other < limits->items + limits->count;
         other++) {
        if (are_alike(other, limit) && comes_before(other, limit)) {
            number++;
        }
    }
    const char *name = "";
    if (limit->rate.quota) {
        name = arena_format(arena, ",quota %lld%s", (long long)limit->rate.period,
                            limit->sized ? " bytes" : "")
                   .data;
    }
    if (name && limit->has_own_cost) {
        name = arena_format(arena, "%s,cost %s", name, limit->name).data;
    }
    return name && number > 1 ? arena_format(arena, "%s,%d", name, number).data : name;
}

/* False without memory. */
static bool name_limits(struct arena *arena, struct tag_limits *limits)
{
    const char *names[LIMIT_MAX_JOINED];
    for (size_t i = 0; i < limits->count; i++) {
        names[i] = name_of(arena, limits, &limits->items[i]);
        if (!names[i]) {
            return false;
        }
    }
    for (size_t i = 0; i < limits->count; i++) {
        limits->items[i].name = names[i];
    }
    return true;
}

/* Where no limits are joined, one count with a size's unit makes every tag count bytes. */
static bool all_count_bytes(const struct limit_set *set)
{
    bool sized = false;
    for (const struct tag_limits *tag = set->tags; tag < set->tags + set->tag_count; tag++) {
        if (tag->count > 1 || tag->items->has_own_cost || tag->items->rate.quota) {
            return false;
        }
        sized = sized || tag->items->sized;
    }
    return sized;
}

/* False without memory. */
static bool complete(struct limit_set *set)
{
    bool bytes = all_count_bytes(set);
    set->unlimited = true;
    for (struct tag_limits *tag = set->tags; tag < set->tags + set->tag_count; tag++) {
        for (struct limit *limit = tag->items; limit < tag->items + tag->count; limit++) {
            if (!limit->has_own_cost && (limit->sized || bytes)) {
                limit->cost.kind = COST_BYTES;
            }
            set->unlimited = set->unlimited && rate_is_unlimited(limit->rate);
            set->has_quota = set->has_quota || limit->rate.quota;
        }
        if (!name_limits(&set->arena, tag)) {
            return false;
        }
    }
    return true;
}

weir_status limit_set_parse(const char *text, struct limit_set **set, weir_error *error)
{
    *set = NULL;
    if (!text) {
        return error_set(error, WEIR_INVALID, "a limit is needed, such as 50/s or unlimited");
    }
    struct limit_set *made = calloc(1, sizeof *made);
    if (!made) {
        return error_no_memory(error);
    }
    made->references = 1;
    made->text = arena_copy(&made->arena, bytes_of(text)).data;
    weir_status status = made->text ? limit_text_read(made, error) : error_no_memory(error);
    if (status == WEIR_OK && !complete(made)) {
        status = error_no_memory(error);
    }
    if (status != WEIR_OK) {
        limit_set_unref(made);
        return status;
    }
    *set = made;
    return WEIR_OK;
}

/* Gives the set the tags of `like`, whose names it borrows. False if it has others. */
static bool arrange(struct limit_set *set, const struct limit_set *like)
{
    struct tag_limits arranged[LIMIT_MAX_TAGS];
    bool lifted = set->unlimited && !set->tagged;
    if (!lifted && (set->tagged != like->tagged || set->tag_count != like->tag_count)) {
        return false;
    }
    for (size_t i = 0; i < like->tag_count; i++) {
        size_t own = 0;
        while (set->tagged && strcmp(set->tags[own].tag, like->tags[i].tag) != 0) {
            if (++own == set->tag_count) {
                return false;
            }
        }
        arranged[i] = set->tags[own];
        arranged[i].tag = like->tags[i].tag;
    }
    set->tag_count = like->tag_count;
    memcpy(set->tags, arranged, set->tag_count * sizeof *arranged);
    return true;
}

weir_status limit_set_parse_like(const char *text, const struct limit_set *like,
                                 struct limit_set **set, weir_error *error)
{
    weir_status status = limit_set_parse(text, set, error);
    if (status != WEIR_OK || arrange(*set, like)) {
        return status;
    }
    limit_set_unref(*set);
    *set = NULL;
    return error_set(error, WEIR_INVALID,
                     "\"%.*s\" has other tags than the limit in use: rates can change while "
                     "running, but tags cannot",
                     BYTES_ARG(bytes_of(text)));
}

weir_status limit_check(const char *text, weir_error *error)
{
    struct limit_set *set;
    weir_status status = limit_set_parse(text, &set, error);
    limit_set_unref(set);
    return status;
}

struct limit_set *limit_set_ref(struct limit_set *set)
{
    atomic_fetch_add(&set->references, 1);
    return set;
}

void limit_set_unref(struct limit_set *set)
{
    if (set && atomic_fetch_sub(&set->references, 1) == 1) {
        arena_free(&set->arena);
        free(set);
    }
}

size_t limit_find(const struct tag_limits *limits, const char *name)
{
    size_t index = 0;
    while (index < limits->count && strcmp(limits->items[index].name, name) != 0) {
        index++;
    }
    return index;
}

bool limit_quotas_count_alike(const char *name, const char *other)
{
    static const char digits[] = "0123456789";
    name = after_prefix(name, ",quota ");
    other = after_prefix(other, ",quota ");
    return name && other && strcmp(name + strspn(name, digits), other + strspn(other, digits)) == 0;
}
