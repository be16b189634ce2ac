/* The values of the options that change live. An override beats the program's own value, which is
 * kept for when the override ends. */
#include <stdlib.h>

#include "base/error.h"
#include "base/json.h"
#include "config/config.h"
#include "config/option.h"
#include "ratelimit/limiter.h"
#include "runtime/runner.h"

struct live_option {
    struct link link;
    const char *name;
    char *own;      /* NULL for the default */
    char *override; /* NULL if there is none */
};

void live_options_free(struct list *options)
{
    for (struct live_option *live; (live = LIST_SHIFT(options, struct live_option, link));) {
        free(live->own);
        free(live->override);
        free(live);
    }
}

static const char *value_in_force(const struct live_option *live)
{
    return live->override ? live->override : live->own;
}

/* Such a limiter is changed in place, and checks the text itself. */
static bool is_programs_limiter(const struct runner *runner, const char *name)
{
    return runner->plan.settings.limiter && strcmp(name, "rate") == 0;
}

/* False without memory. */
static bool copy_text(char **copy, const char *text)
{
    *copy = text ? strdup(text) : NULL;
    return *copy || !text;
}

/* NULL if it has not been changed. */
static struct live_option *find(const struct runner *runner, const char *name)
{
    LIST_EACH (live, &runner->changes.options, struct live_option, link) {
        if (strcmp(live->name, name) == 0) {
            return live;
        }
    }
    return NULL;
}

/* NULL without memory. */
static struct live_option *find_or_add(struct runner *runner, const char *name)
{
    struct live_option *live = find(runner, name);
    if (live) {
        return live;
    }
    live = calloc(1, sizeof *live);
    if (!live || !copy_text(&live->own, weir_config_get(runner->plan.config, name, 0))) {
        free(live);
        return NULL;
    }
    live->name = name;
    list_append(&runner->changes.options, &live->link);
    return live;
}

/* A value must pass every check that it would have had to at the start. The plan must be freed
 * whatever this returns. */
static weir_status plan_with(struct plan *wanted, const struct runner *runner, const char *name,
                             const char *value, weir_error *error)
{
    weir_config *config = NULL;
    weir_status status = config_copy(&config, runner->plan.config, error);
    LIST_EACH (live, &runner->changes.options, struct live_option, link) {
        if (status == WEIR_OK && !is_programs_limiter(runner, live->name)) {
            const char *text = strcmp(live->name, name) == 0 ? value : value_in_force(live);
            status = weir_config_set(config, live->name, text, error);
        }
    }
    if (status == WEIR_OK) {
        status = plan_make(wanted, config, runner->plan.purpose, error);
    }
    weir_config_free(config);
    return status;
}

/* The limiter keeps its overrides itself, since other consumers may share it. */
static weir_status apply(struct runner *runner, const struct live_option *live, bool overriding,
                         const struct plan *wanted, const char *value, weir_error *error)
{
    const struct settings *settings = &wanted->settings;
    bool rate = strcmp(live->name, "rate") == 0;
    bool key_rate = strcmp(live->name, "key-rate") == 0;
    weir_status status =
        rate || key_rate ? plan_check_new_limits(&runner->plan, wanted, error) : WEIR_OK;
    if (status == WEIR_OK && rate) {
        return overriding ? limiter_override(runner->limiter, runner, value, error)
                          : weir_limiter_set(runner->limiter, value ? value : "unlimited", error);
    }
    if (status != WEIR_OK || (live->override && !overriding)) {
        return status;
    }
    if (key_rate) {
        return key_rate_limit_set(runner->key_rate_limit, settings->key_rate, error);
    }
    runner->changes.concurrency = settings->concurrency;
    runner->changes.max_in_flight = settings->max_in_flight;
    return WEIR_OK;
}

/* Puts `value` in the slot, if it passes the checks. It is applied only if it comes into force. */
static weir_status change(struct runner *runner, struct live_option *live, char **slot,
                          const char *value, weir_error *error)
{
    bool overriding = slot == &live->override;
    const char *next = value || !overriding ? value : live->own;
    struct plan wanted = {0};
    char *copy;
    if (!copy_text(&copy, value)) {
        return error_no_memory(error);
    }
    weir_status status = plan_with(&wanted, runner, live->name, next, error);
    if (status == WEIR_OK) {
        status = apply(runner, live, overriding, &wanted, value, error);
    }
    plan_free(&wanted);
    if (status != WEIR_OK) {
        free(copy);
        return status;
    }
    free(*slot);
    *slot = copy;
    return WEIR_OK;
}

weir_status live_option_set(struct runner *runner, const struct option *option, const char *value,
                            weir_error *error)
{
    struct live_option *live = find_or_add(runner, option->about.name);
    return live ? change(runner, live, &live->own, value, error) : error_no_memory(error);
}

/* The program may have changed it by itself. The caller frees it. NULL without memory. */
static char *text_of_limiter(const struct runner *runner)
{
    size_t size = weir_limiter_text(runner->limiter, NULL, 0) + 1;
    char *text = malloc(size);
    if (text) {
        weir_limiter_text(runner->limiter, text, size);
    }
    return text;
}

weir_status live_option_override(struct runner *runner, const struct option *option,
                                 const char *value, weir_error *error)
{
    struct live_option *live = find_or_add(runner, option->about.name);
    if (!live) {
        return error_no_memory(error);
    }
    return value || live->override ? change(runner, live, &live->override, value, error) : WEIR_OK;
}

void live_options_describe(const struct runner *runner, struct buffer *out)
{
    char *rate = text_of_limiter(runner);
    buffer_add_text(out, "\"rate\":");
    json_write_string(out, bytes_of(rate ? rate : ""));
    free(rate);
    const struct option *option;
    for (size_t i = 0; (option = option_at(i)); i++) {
        const char *name = option->about.name;
        if (!option->live || strcmp(name, "rate") == 0) {
            continue;
        }
        const struct live_option *live = find(runner, name);
        const char *value =
            live ? value_in_force(live) : weir_config_get(runner->plan.config, name, 0);
        if (value) {
            json_write_member(out, name, bytes_of(value));
        }
    }
}
