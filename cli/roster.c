#include "roster.h"

#include <stdlib.h>
#include <string.h>

#include "log.h"

#define MOST_CONSUMERS 256

static weir_status load_file(weir_config **configs, size_t *count, const char *file,
                             weir_error *error)
{
    if (!file) {
        configs[0] = weir_config_new();
        *count = configs[0] != NULL;
        return configs[0] ? WEIR_OK : fail(error, WEIR_NO_MEMORY, "out of memory");
    }
    weir_status status = weir_config_load(configs, MOST_CONSUMERS, count, file, error);
    const char *ending = strrchr(file, '.');
    if (status == WEIR_INVALID && (same_text(ending, ".jsonl") || same_text(ending, ".ndjson"))) {
        return fail(error, status,
                    "%s is no file of options: to read its messages, write --source %s", file,
                    file);
    }
    return status;
}

/* Among several consumers, a name picks one. */
static weir_status pick(weir_config **configs, size_t *count, const char *name,
                        const struct arguments *arguments, weir_error *error)
{
    if (*count <= 1 || (!name && !arguments->command->single)) {
        return WEIR_OK;
    }
    struct line names = {0};
    for (size_t i = 0; i < *count; i++) {
        weir_config *config = configs[i];
        if (same_text(name, weir_config_get(config, "name", 0))) {
            configs[i] = configs[0];
            configs[0] = config;
            while (*count > 1) {
                weir_config_free(configs[--*count]);
            }
            return WEIR_OK;
        }
        line_add(&names, "%s%s", i > 0 ? ", " : "", weir_config_get(config, "name", 0));
    }
    return fail(error, WEIR_INVALID, "%s has %s: with --name, pick one of %s", arguments->file,
                name ? "no consumer of that name" : "several consumers", names.text);
}

static weir_status enrol(struct roster *roster, weir_config **configs, size_t count,
                         weir_error *error)
{
    roster->members = count > 0 ? calloc(count, sizeof *roster->members) : NULL;
    if (!roster->members) {
        return fail(error, WEIR_NO_MEMORY, "out of memory");
    }
    for (; roster->count < count; roster->count++) {
        struct member *member = &roster->members[roster->count];
        member->config = configs[roster->count];
        if (count > 1) {
            line_add_printable(&member->name, weir_config_get(member->config, "name", 0));
            member->label = member->name.text;
        }
        weir_config_set_logger(member->config, log_from_library, (void *)member->label, NULL);
    }
    return WEIR_OK;
}

weir_status roster_load(struct roster *roster, const struct arguments *arguments, weir_error *error)
{
    *roster = (struct roster){.overrides = weir_config_new()};
    if (!roster->overrides) {
        return fail(error, WEIR_NO_MEMORY, "out of memory");
    }
    weir_config *configs[MOST_CONSUMERS];
    size_t count = 0;
    weir_status status = arguments_apply(arguments, roster->overrides, error);
    if (status == WEIR_OK) {
        status = load_file(configs, &count, arguments->file, error);
    }
    if (status == WEIR_OK) {
        status =
            pick(configs, &count, weir_config_get(roster->overrides, "name", 0), arguments, error);
    }
    for (size_t i = 0; status == WEIR_OK && i < count; i++) {
        status = arguments_apply(arguments, configs[i], error);
    }
    if (status == WEIR_OK) {
        status = enrol(roster, configs, count, error);
    }
    while (status != WEIR_OK && count > 0) {
        weir_config_free(configs[--count]);
    }
    return status;
}

void roster_free(struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        struct member *member = &roster->members[i];
        weir_consumer_free(member->consumer);
        weir_config_free(member->config);
        weir_limiter_unref(member->limiter);
        for (struct revision *revision = member->revisions, *next; revision; revision = next) {
            next = revision->next;
            free(revision);
        }
    }
    free(roster->members);
    weir_config_free(roster->overrides);
}

const char *member_value(const struct member *member, const char *option, size_t index)
{
    for (const struct revision *revision = member->revisions; revision; revision = revision->next) {
        if (same_text(revision->option, option)) {
            return revision->unset || index > 0 ? NULL : revision->value;
        }
    }
    return weir_config_get(member->config, option, index);
}

struct revision *revision_new(const char *option, const char *value)
{
    size_t size = value ? strlen(value) : 0;
    struct revision *revision = calloc(1, sizeof *revision + size + 1);
    if (revision) {
        revision->option = option;
        revision->unset = !value;
        memcpy(revision->value, value ? value : "", size + 1);
    }
    return revision;
}

void member_revise(struct member *member, struct revision *revision)
{
    struct revision **link = &member->revisions;
    while (*link && !same_text((*link)->option, revision->option)) {
        link = &(*link)->next;
    }
    revision->next = *link ? (*link)->next : NULL;
    free(*link);
    *link = revision;
}

weir_stats member_stats(const struct member *member)
{
    weir_stats stats = {.size = sizeof stats};
    weir_consumer_stats(member->consumer, &stats);
    return stats;
}

weir_status member_blame(const struct member *member, weir_error *error)
{
    if (member->label) {
        fail(error, error->status, "%s: %s", member->label, error->message);
    }
    return error->status;
}

static const char *limit_name(const struct member *member)
{
    const char *name = member_value(member, "limit-name", 0);
    return name ? name : member_value(member, "name", 0);
}

/* The first other member that shares this one's limit, or NULL. */
static struct member *partner_of(const struct roster *roster, const struct member *member)
{
    for (struct member *other = roster->members; other < roster->members + roster->count; other++) {
        if (other != member && same_text(limit_name(other), limit_name(member))) {
            return other;
        }
    }
    return NULL;
}

static weir_status check_member(const struct roster *roster, const struct member *member,
                                weir_error *error)
{
    static const char *const agreed[] = {"rate", "tasks", "limit-store"};
    const struct member *partner = partner_of(roster, member);
    for (size_t i = 0; partner && i < COUNT_OF(agreed); i++) {
        if (!same_text(member_value(member, agreed[i], 0), member_value(partner, agreed[i], 0))) {
            return fail(error, WEIR_INVALID,
                        "%s: it differs from that of %s, which shares the limit %s: state it once, "
                        "under \"limits:\"",
                        agreed[i], partner->label, limit_name(member));
        }
    }
    return weir_config_check(member->config, error);
}

weir_status roster_check(const struct roster *roster, weir_error *error)
{
    for (size_t i = 0; i < roster->count; i++) {
        const struct member *member = &roster->members[i];
        if (check_member(roster, member, error) != WEIR_OK) {
            return member_blame(member, error);
        }
    }
    return WEIR_OK;
}

static weir_status make_limiter(struct member *member, weir_error *error)
{
    const char *rate = member_value(member, "rate", 0);
    const char *tasks = member_value(member, "tasks", 0);
    weir_status status = weir_limiter_new(&member->limiter, rate ? rate : "unlimited", error);
    if (status == WEIR_OK && tasks) {
        status = weir_limiter_init(member->limiter, (uint32_t)strtoul(tasks, NULL, 10), error);
    }
    return status;
}

static weir_status use_limiter(struct member *member, weir_error *error)
{
    static const char *const replaced[] = {"rate", "tasks"};
    for (size_t i = 0; i < COUNT_OF(replaced); i++) {
        struct revision *kept = revision_new(replaced[i], member_value(member, replaced[i], 0));
        if (!kept) {
            return fail(error, WEIR_NO_MEMORY, "out of memory");
        }
        member_revise(member, kept);
        weir_config_set(member->config, replaced[i], NULL, NULL);
    }
    return weir_config_set_limiter(member->config, member->limiter, error);
}

weir_status roster_share_limits(struct roster *roster, weir_error *error)
{
    weir_status status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && i < roster->count; i++) {
        struct member *member = &roster->members[i];
        const struct member *partner = partner_of(roster, member);
        if (!partner || member_value(member, "limit-store", 0)) {
            continue;
        }
        if (partner->limiter) {
            member->limiter = weir_limiter_ref(partner->limiter);
        } else {
            status = make_limiter(member, error);
        }
        if (status == WEIR_OK) {
            status = use_limiter(member, error);
        }
    }
    return status;
}
