/* Whether the options fit together. One that would do nothing is an error, not a silent surprise.
 */
#include "base/error.h"
#include "config/adapters.h"
#include "config/config.h"
#include "runtime/plan.h"
#include "runtime/results.h"

struct rule {
    const char *option;
    bool broken;
    const char *complaint;
};

static weir_status apply(const struct plan *plan, const struct rule *rules, size_t count,
                         weir_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (rules[i].broken && config_is_set(plan->config, rules[i].option)) {
            return error_set(error, WEIR_INVALID, "%s: %s",
                             config_place(plan->config, rules[i].option), rules[i].complaint);
        }
    }
    return WEIR_OK;
}

/* Refuses the options of a kind of source or sink other than the one that was chosen. */
static weir_status refuse_all(const struct plan *plan, const struct option_set *set,
                              weir_error *error)
{
    for (size_t i = 0; set && i < set->count; i++) {
        const struct option *option = &set->items[i];
        const char *name = option->about.name;
        if (!option->harmless && config_is_set(plan->config, name)) {
            const char *place =
                option->type == TYPE_PROPERTY ? name : config_place(plan->config, name);
            return error_set(error, WEIR_INVALID, "%s: %s", place, set->misplaced);
        }
    }
    return WEIR_OK;
}

/* Whether the source's messages lack such parts. */
static bool selects_nothing(const struct plan *plan, struct selector selector)
{
    enum source_shape shape = plan->source_traits.shape;
    return selector.kind == SELECT_COLUMN
               ? !plan->source_traits.has_columns && !plan->source_traits.columns_in_body
               : selector.kind == SELECT_ATTRIBUTE && shape == SHAPE_SINGLE &&
                     !plan->settings.unwrap;
}

static weir_status check_source(const struct plan *plan, weir_error *error)
{
    const struct settings *settings = &plan->settings;
    enum source_shape shape = plan->source_traits.shape;
    bool queue = shape == SHAPE_QUEUE;
    bool filtered = settings->filter.selector.kind != SELECT_NOTHING;
    static const char no_such_part[] =
        "this source's messages have no such part; use a JSON Pointer such as /tenant";
    const struct rule rules[] = {
        {"segments", !has_hashed_segments(&plan->source_traits) && settings->segments > 1,
         table_source.options->misplaced},
        {"segments", settings->segments > 1 && settings->order == ORDER_ALL,
         "segments run side by side, which `order all` forbids; use 1, or `order key`"},
        {"start", queue && settings->start == START_END, "is for a log; a queue has no position"},
        {"filter", queue && settings->unmatched == UNMATCHED_DEFAULT,
         "on a queue, say what becomes of the other messages: set unmatched to ack (which deletes "
         "them) or return"},
        {"unmatched", !queue || !filtered, "is for a queue with a filter"},
        {"overflow", !queue && settings->overflow == OVERFLOW_DEFER,
         "only a queue can take messages back; a log pauses instead"},
        {"dead-letter", settings->dead_letter == DEAD_LETTER_BROKER && !plan->source_traits.rejects,
         "broker is for RabbitMQ; with none, SQS and Pub/Sub follow their own dead-letter policy"},
        {"id-from", selects_nothing(plan, settings->id_from), no_such_part},
        {"key", selects_nothing(plan, settings->key), no_such_part},
        {"limit-key", selects_nothing(plan, settings->limit_key), no_such_part},
        {"tag", selects_nothing(plan, settings->tag), no_such_part},
        {"filter", selects_nothing(plan, settings->filter.selector), no_such_part},
    };
    for (const struct stated_cost *cost = settings->stated_costs; cost; cost = cost->next) {
        if (selects_nothing(plan, cost->selector)) {
            return error_set(error, WEIR_INVALID, "%s: %s",
                             config_place(plan->config, cost->option), no_such_part);
        }
    }
    for (size_t i = 0; i < source_kind_count; i++) {
        const struct source_kind *kind = source_kinds[i];
        if (kind != plan->source && refuse_all(plan, kind->options, error) != WEIR_OK) {
            return WEIR_INVALID;
        }
    }
    return apply(plan, rules, COUNT_OF(rules), error);
}

static bool is_secret(const struct plan *plan, struct selector selector)
{
    for (const struct named_part *part = plan->sink_traits.wanted.named; part; part = part->next) {
        if (part->secrecy != PART_PUBLIC && part->selector.kind == selector.kind &&
            strcmp(part->selector.name, selector.name) == 0) {
            return true;
        }
    }
    return false;
}

static weir_status check_sink(const struct plan *plan, weir_error *error)
{
    for (size_t i = 0; i < sink_kind_count; i++) {
        const struct sink_kind *kind = sink_kinds[i];
        if (kind != plan->sink && refuse_all(plan, kind->options, error) != WEIR_OK) {
            return WEIR_INVALID;
        }
    }
    for (const struct named_part *part = plan->sink_traits.wanted.named; part; part = part->next) {
        if (selects_nothing(plan, part->selector)) {
            return error_set(error, WEIR_INVALID,
                             "%s: this source's messages have no %s%s; use a JSON Pointer such as "
                             "{{/%s}}",
                             config_place(plan->config, part->option),
                             selector_prefix(part->selector), part->selector.name,
                             part->selector.name);
        }
    }
    const struct settings *settings = &plan->settings;
    static const char is_shown[] = "names what the sink takes for a secret, and keys and ids are "
                                   "shown in logs; name another part, "
                                   "such as a customer's id";
    const struct rule rules[] = {
        {"body", !plan->sink || !plan->sink->compile,
         "is for an http:// or https:// sink, or a broker"},
        {"dry-run", settings->dry_run && !plan->sink_traits.can_dry_run,
         "is for an http:// or https:// sink, or a broker"},
        {"linger", plan->sink && !plan->sink_traits.one_request,
         "is for a sink that sends several messages in a request, as with envelope array"},
        {"id-from", is_secret(plan, settings->id_from), is_shown},
        {"key", is_secret(plan, settings->key), is_shown},
        {"limit-key", is_secret(plan, settings->limit_key), is_shown},
    };
    return apply(plan, rules, COUNT_OF(rules), error);
}

static weir_status check_store(const struct plan *plan, weir_error *error)
{
    const struct settings *settings = &plan->settings;
    enum source_shape shape = plan->source_traits.shape;
    bool none = !settings->store;
    bool manual = settings->progress == PROGRESS_MANUAL;
    static const char needs_store[] = "needs a store; set store to sqlite:PATH or postgres://...";
    const struct rule rules[] = {
        {"sink", none && plan->sink_traits.needs_store,
         "runs in the store's database; set store to sqlite:PATH or postgres://..."},
        {"sink",
         plan->source_traits.lacks_ids && plan->sink_traits.needs_store &&
             settings->id_from.kind == SELECT_NOTHING,
         "needs an id to apply each message once, and this source gives none; set id-from, such as "
         "attr:message_id or /event_id, or message:id to accept repeats"},
        {"setup", none, needs_store},
        {"dead-letter", none && settings->dead_letter == DEAD_LETTER_STORE, needs_store},
        {"max-waiting-bytes", none && !plan->preview && settings->max_waiting_bytes > 0,
         needs_store},
        {"segments", none && !plan->preview && settings->segments > 1, needs_store},
        {"progress", manual && shape == SHAPE_QUEUE,
         "manual is for a log; a queue has no position"},
        {"progress", manual && !settings->batch_handler,
         "manual is for a C batch handler, which commits the checkpoints; use batch"},
    };
    return apply(plan, rules, COUNT_OF(rules), error);
}

bool plan_is_keyless(const struct plan *plan)
{
    const struct settings *settings = &plan->settings;
    return !plan->sink_traits.host_varies && settings->key.kind == SELECT_NOTHING &&
           settings->limit_key.kind == SELECT_NOTHING &&
           (plan->source_traits.shape == SHAPE_SINGLE || plan->source_traits.has_columns);
}

static weir_status check_flow(const struct plan *plan, weir_error *error)
{
    const struct settings *settings = &plan->settings;
    bool keyless = plan_is_keyless(plan);
    bool tag = settings->tag.kind != SELECT_NOTHING;
    static const char has_limiter[] = "the program has set a limiter, which takes its place";
    const struct rule rules[] = {
        {"max-in-flight",
         settings->max_in_flight != AUTOMATIC && settings->max_in_flight < settings->batch,
         "is below batch, so no full batch could be fetched; raise it, or lower batch"},
        {"rate", settings->limiter != NULL, has_limiter},
        {"tasks", settings->limiter && settings->tasks > 1, has_limiter},
        {"tag", !plan->rate->tagged, "needs a rate with tags, such as read=100/s, write=5/s"},
        {"key-rate", plan->key_rate->tagged, "takes one limit for every key, without tags"},
        {"key-rate", keyless && !plan->key_rate->unlimited, "needs a key, such as /tenant"},
        {"key-concurrency", keyless && settings->key_concurrency > 0,
         "needs a key or a limit-key, such as /tenant"},
    };
    if (plan->rate->tagged && !tag) {
        return error_set(
            error, WEIR_INVALID,
            "%s: has tags, so set tag to say which one a message draws on, such as /op",
            config_place(plan->config, "rate"));
    }
    if (plan->result_cost_option && plan->sink && !plan->sink_traits.gives_results) {
        return error_set(error, WEIR_INVALID,
                         "%s: this sink gives no result to read a cost from; use one that the "
                         "message states, such as cost /tokens",
                         config_place(plan->config, plan->result_cost_option));
    }
    return apply(plan, rules, COUNT_OF(rules), error);
}

weir_status plan_check(struct plan *plan, weir_error *error)
{
    weir_status status = check_source(plan, error);
    if (plan->purpose == PURPOSE_ADMINISTER) {
        return status;
    }
    if (status == WEIR_OK) {
        status = check_sink(plan, error);
    }
    if (status == WEIR_OK) {
        status = check_store(plan, error);
    }
    if (status == WEIR_OK) {
        status = results_check(plan, error);
    }
    return status == WEIR_OK ? check_flow(plan, error) : status;
}
