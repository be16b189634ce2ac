#include "reload.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "log.h"

static const char *const live_options[] = {"rate", "key-rate", "concurrency", "max-in-flight"};

/* These say what a rate counts and who shares it. A rate that was written for their new values
 * could be far too much under the old ones. */
static const char *const rate_terms[] = {"tag", "cost", "tasks", "limit-store", "limit-name"};

struct change {
    struct member *member;
    struct revision *revision;
};

static bool differs(const struct member *old, const struct member *new, const char *option)
{
    for (size_t i = 0;; i++) {
        const char *value = member_value(old, option, i);
        if (!same_text(value, member_value(new, option, i))) {
            return true;
        }
        if (!value) {
            return false;
        }
    }
}

static bool is_live(const struct member *old, const struct member *new, const char *option)
{
    bool is_rate = same_text(option, "rate") || same_text(option, "key-rate");
    for (size_t i = 0; is_rate && i < COUNT_OF(rate_terms); i++) {
        if (differs(old, new, rate_terms[i])) {
            return false;
        }
    }
    for (size_t i = 0; i < COUNT_OF(live_options); i++) {
        if (same_text(option, live_options[i])) {
            return true;
        }
    }
    return false;
}

/* The same consumer in another roster, or NULL. */
static const struct member *counterpart(const struct member *member, const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (!differs(member, &roster->members[i], "name")) {
            return &roster->members[i];
        }
    }
    return NULL;
}

/* A rate must keep its tags, which a limiter that nobody uses can tell. */
static weir_status rehearse(const struct member *member, const struct member *wanted,
                            weir_error *error)
{
    const char *old = member_value(member, "rate", 0);
    const char *new = member_value(wanted, "rate", 0);
    if (!old || !new || !is_live(member, wanted, "rate")) {
        return WEIR_OK;
    }
    weir_limiter *trial = NULL;
    weir_status status = weir_limiter_new(&trial, old, error);
    if (status == WEIR_OK) {
        status = weir_limiter_set(trial, new, error);
    }
    weir_limiter_unref(trial);
    return status == WEIR_OK ? WEIR_OK : member_blame(member, error);
}

/* Adds what it changed to `changes`. The member's own record of its values stays as it was. */
static weir_status change_member(struct member *member, const struct member *wanted, bool lifting,
                                 struct change *changes, size_t *count, weir_error *error)
{
    for (size_t i = 0; i < COUNT_OF(live_options); i++) {
        const char *option = live_options[i];
        const char *value = member_value(wanted, option, 0);
        bool lifts = !value || strcasecmp(value, "unlimited") == 0;
        if (lifts != lifting || !differs(member, wanted, option) ||
            !is_live(member, wanted, option)) {
            continue;
        }
        struct revision *revision = revision_new(option, value);
        if (!revision) {
            return fail(error, WEIR_NO_MEMORY, "out of memory");
        }
        weir_status status = weir_consumer_set(member->consumer, option, value, error);
        if (status != WEIR_OK) {
            free(revision);
            return member_blame(member, error);
        }
        changes[(*count)++] = (struct change){member, revision};
    }
    return WEIR_OK;
}

static void undo(struct change *changes, size_t count)
{
    while (count-- > 0) {
        struct member *member = changes[count].member;
        const char *option = changes[count].revision->option;
        weir_error error;
        if (weir_consumer_set(member->consumer, option, member_value(member, option, 0), &error) ==
            WEIR_OK) {
            free(changes[count].revision);
        } else {
            log_say(WEIR_LOG_ERROR, member->label, "%s keeps its new value: %s", option,
                    error.message);
            member_revise(member, changes[count].revision);
        }
    }
}

static void keep(struct change *changes, size_t count)
{
    for (const struct change *change = changes; change < changes + count; change++) {
        struct revision *revision = change->revision;
        log_say(WEIR_LOG_INFO, change->member->label, "%s is now %s", revision->option,
                revision->unset ? "its default" : revision->value);
        member_revise(change->member, revision);
    }
    log_say(WEIR_LOG_INFO, NULL, "reloaded, with %zu change%s", count, count == 1 ? "" : "s");
}

static void name_what_waits(const struct roster *roster, const struct roster *wanted)
{
    for (size_t i = 0; i < roster->count; i++) {
        const struct member *old = &roster->members[i];
        const struct member *new = counterpart(old, wanted);
        struct line names = {0};
        const weir_option *option;
        for (size_t at = 0; new && (option = weir_option_at(at)); at++) {
            if (differs(old, new, option->name) && !is_live(old, new, option->name)) {
                line_add(&names, "%s%s", names.size > 0 ? ", " : "", option->name);
            }
        }
        if (!new) {
            log_say(WEIR_LOG_WARNING, NULL, "removing or renaming %s needs a restart",
                    old->name.text);
        } else if (names.size > 0) {
            log_say(WEIR_LOG_WARNING, old->label, "changing %s needs a restart", names.text);
        }
    }
    for (size_t i = 0; i < wanted->count; i++) {
        const char *name = member_value(&wanted->members[i], "name", 0);
        if (name && !counterpart(&wanted->members[i], roster)) {
            log_say(WEIR_LOG_WARNING, NULL, "adding %s needs a restart", name);
        }
    }
}

static weir_status change_all(struct roster *roster, const struct roster *wanted, weir_error *error)
{
    struct change *changes = calloc(roster->count * COUNT_OF(live_options), sizeof *changes);
    if (!changes) {
        return fail(error, WEIR_NO_MEMORY, "out of memory");
    }
    size_t count = 0;
    weir_status status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && i < roster->count; i++) {
        const struct member *new = counterpart(&roster->members[i], wanted);
        status = new ? rehearse(&roster->members[i], new, error) : WEIR_OK;
    }
    /* Limits are lifted last: one that gives way to another must leave no moment with neither. */
    for (int lifting = 0; lifting <= 1; lifting++) {
        for (size_t i = 0; status == WEIR_OK && i < roster->count; i++) {
            struct member *member = &roster->members[i];
            const struct member *new = counterpart(member, wanted);
            if (new && !member->ended) {
                status = change_member(member, new, lifting, changes, &count, error);
            }
        }
    }
    if (status == WEIR_OK) {
        name_what_waits(roster, wanted);
        keep(changes, count);
    } else {
        undo(changes, count);
    }
    free(changes);
    return status;
}

void reload(struct roster *roster, const struct arguments *arguments)
{
    /* A pipe that has been read would now seem to lift every limit. */
    struct stat facts;
    if (!arguments->file || (stat(arguments->file, &facts) == 0 && !S_ISREG(facts.st_mode))) {
        log_say(WEIR_LOG_WARNING, NULL,
                "not reloaded: this run has no file of options to read again");
        return;
    }
    struct roster wanted;
    weir_error error;
    weir_status status = roster_load(&wanted, arguments, &error);
    if (status == WEIR_OK) {
        status = roster_check(&wanted, &error);
    }
    if (status == WEIR_OK) {
        status = change_all(roster, &wanted, &error);
    }
    if (status != WEIR_OK) {
        log_say(WEIR_LOG_ERROR, NULL, "not reloaded, and the old settings stand: %s",
                error.message);
    }
    log_flush(true);
    roster_free(&wanted);
}
