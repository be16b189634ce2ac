/* The statistics of the limit that binds. */
#include <stdio.h>

#include "base/text.h"
#include "core/state.h"

static const char *unit_of(const struct cost *cost)
{
    if (cost->kind == COST_STATED || cost->kind == COST_RESULT) {
        const char *slash = strrchr(cost->selector.name, '/');
        return slash ? slash + 1 : cost->selector.name;
    }
    if (cost->kind == COST_FIXED) {
        return cost->fixed == 1 ? "messages" : "credits";
    }
    return cost->kind == COST_BYTES ? "bytes" : "requests";
}

static void name_limit(struct engine *engine, const struct binding_limit *binding, bool of_key)
{
    weir_stats *stats = &engine->run.stats;
    const struct settings *settings = engine->settings;
    const struct cost *cost =
        limit_cost(binding->limit, settings->cost_is_default ? NULL : &settings->cost);
    char text[2 * sizeof stats->limit];
    snprintf(text, sizeof text, "%s%s%s%s", of_key ? "key-rate " : "",
             binding->tag ? binding->tag : "", binding->tag ? "=" : "", binding->limit->text);
    text_printable(stats->limit, sizeof stats->limit, bytes_of(text));
    text_printable(stats->limit_unit, sizeof stats->limit_unit, bytes_of(unit_of(cost)));
}

static weir_duration on_elapsed_scale(const struct run *run, weir_time time)
{
    return time == NEVER ? WEIR_FOREVER : MAX(MAX(time, 0) - run->now + run->stats.elapsed, 0);
}

void report_limit(struct engine *engine)
{
    weir_stats *stats = &engine->run.stats;
    const struct binding_limit *of_tag = &engine->rate_limit->binding;
    const struct binding_limit *of_key = &engine->key_rate_limit->binding;
    bool is_of_key = engine->named_limit == of_key->limit;
    if (stats->hold == WEIR_HOLD_RATE || stats->hold == WEIR_HOLD_KEY) {
        is_of_key = stats->hold == WEIR_HOLD_KEY;
    }
    is_of_key = of_key->limit && (is_of_key || !of_tag->limit);
    const struct binding_limit *binding = is_of_key ? of_key : of_tag;
    if (engine->rate_limit->paused_until > 0 || stats->limit_paused_until > 0) {
        stats->limit_paused_until =
            on_elapsed_scale(&engine->run, engine->rate_limit->paused_until);
    }
    if (!binding->limit && !engine->named_limit) {
        return;
    }
    if (!binding->limit) {
        stats->limit[0] = stats->limit_unit[0] = '\0';
    } else if (binding->limit != engine->named_limit) {
        name_limit(engine, binding, is_of_key);
    }
    engine->named_limit = binding->limit;
    /* Another process's rate is known only by the second. */
    weir_duration period = binding->limit ? binding->limit->rate.period : 0;
    double count = (double)binding->rate.count;
    stats->limit_period = period;
    stats->limit_count = period > 0 ? count * ((double)period / (double)binding->rate.period) : 0;
    stats->limit_used = binding->used;
    stats->limit_due = on_elapsed_scale(&engine->run, binding->due);
}
