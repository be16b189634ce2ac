/* What the limits ask of the source and the sink: the parts of a message that state a cost, and
 * results. */
#include "base/error.h"
#include "config/config.h"
#include "runtime/plan.h"

/* The rate, or that of the program's limiter. NULL without memory. */
static const char *rate_text(struct plan *plan)
{
    weir_limiter *limiter = plan->settings.limiter;
    if (!limiter) {
        return plan->settings.rate ? plan->settings.rate : "unlimited";
    }
    char *text = NULL;
    /* Another thread may change it between two calls. */
    for (size_t size = 0, length; (length = weir_limiter_text(limiter, text, size)) >= size;) {
        size = length + 1;
        text = arena_take(&plan->arena, size);
        if (!text) {
            return NULL;
        }
    }
    return text;
}

/* False without memory. */
static bool note_cost(struct plan *plan, const char *option, const struct cost *cost)
{
    struct settings *settings = &plan->settings;
    if (cost->kind == COST_RESULT) {
        settings->wants_results = true;
        plan->result_cost_option = option;
    }
    if (cost->kind != COST_STATED) {
        return true;
    }
    struct stated_cost *stated = arena_take(&plan->arena, sizeof *stated);
    if (stated) {
        *stated = (struct stated_cost){settings->stated_costs, option, cost->selector};
        settings->stated_costs = stated;
    }
    return stated != NULL;
}

static weir_status read_limits(struct plan *plan, const char *option, const char *text,
                               struct limit_set **limits, weir_error *error)
{
    weir_status status = text ? limit_set_parse(text, limits, error) : error_no_memory(error);
    for (size_t tag = 0; status == WEIR_OK && tag < (*limits)->tag_count; tag++) {
        for (size_t i = 0; i < (*limits)->tags[tag].count; i++) {
            if (!note_cost(plan, option, &(*limits)->tags[tag].items[i].cost)) {
                return error_no_memory(error);
            }
        }
    }
    return status;
}

weir_status plan_read_limits(struct plan *plan, weir_error *error)
{
    struct settings *settings = &plan->settings;
    const char *key_rate = settings->key_rate ? settings->key_rate : "unlimited";
    weir_status status = read_limits(plan, "rate", rate_text(plan), &plan->rate, error);
    if (status == WEIR_OK) {
        status = read_limits(plan, "key-rate", key_rate, &plan->key_rate, error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    settings->follows_limits = plan->purpose == PURPOSE_RETRY;
    settings->cost_is_default = !config_is_set(plan->config, "cost");
    const struct limit *first = plan->rate->tags->items;
    if (settings->cost_is_default && !first->has_own_cost) {
        settings->cost = first->cost; /* what the statistics count */
    }
    return note_cost(plan, "cost", &settings->cost) ? WEIR_OK : error_no_memory(error);
}

static bool is_read_already(const struct plan *running, struct selector selector)
{
    if (!running->source_traits.has_columns ||
        (selector.kind != SELECT_COLUMN && selector.kind != SELECT_ATTRIBUTE)) {
        return true;
    }
    for (const struct stated_cost *cost = running->settings.stated_costs; cost; cost = cost->next) {
        if (cost->selector.kind == selector.kind &&
            strcmp(cost->selector.name, selector.name) == 0) {
            return true;
        }
    }
    return false;
}

/* Whether a plain rate goes from bytes to credits or back. A fleet would take up its count alone.
 */
static bool changes_unit(const struct limit_set *running, const struct limit_set *wanted)
{
    size_t was = limit_find(running->tags, "");
    size_t now = limit_find(wanted->tags, "");
    return !running->unlimited && !wanted->unlimited && was < running->tags->count &&
           now < wanted->tags->count &&
           running->tags->items[was].cost.kind != wanted->tags->items[now].cost.kind;
}

weir_status plan_check_new_limits(const struct plan *running, const struct plan *wanted,
                                  weir_error *error)
{
    if (running->settings.limit_store && running->settings.cost_is_default &&
        changes_unit(running->rate, wanted->rate)) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "rate: in a fleet, a change between bytes and credits needs a restart");
    }
    if (wanted->result_cost_option && !running->settings.wants_results) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "%s: a cost from the result needs a restart, since this run keeps none",
                         wanted->result_cost_option);
    }
    for (const struct stated_cost *cost = wanted->settings.stated_costs; cost; cost = cost->next) {
        if (!is_read_already(running, cost->selector)) {
            return error_set(error, WEIR_UNSUPPORTED,
                             "%s: a cost from the column %s needs a restart, since this run does "
                             "not read it",
                             cost->option, cost->selector.name);
        }
    }
    return WEIR_OK;
}
