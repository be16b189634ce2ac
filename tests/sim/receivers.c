#include "receivers.h"

#include <math.h>

#include "base/random.h"

#define REFUSAL_LATENCY WEIR_MILLIS(1)

static double uniform(struct model *model)
{
    return ((double)(random_next(&model->random) >> 12) + 0.5) / 0x1p52;
}

static weir_duration window_of(const struct model *model)
{
    return model->window ? model->window : WEIR_SECONDS(1);
}

static double size_of(const struct model *model)
{
    return model->throttle == TOKEN_BUCKET ? model->burst
                                           : model->rate * to_seconds(window_of(model));
}

static weir_time oldest_leaves(const struct model *model)
{
    return model->calls[(model->call_count - (size_t)model->used) % MODEL_MAX_WINDOW] +
           window_of(model);
}

static void refill(struct model *model, weir_time now)
{
    double seconds = to_seconds(now - model->used_at);
    model->used_at = now;
    model->tokens_used = fmax(model->tokens_used - seconds * model->token_rate, 0);
    if (model->throttle == NO_THROTTLE) {
        model->used = 0;
    } else if (model->throttle == TOKEN_BUCKET) {
        model->used = fmax(model->used - seconds * model->rate, 0);
    } else if (model->throttle == SLIDING_WINDOW) {
        while (model->used > 0 && oldest_leaves(model) <= now) {
            model->used--;
        }
    } else if (now >= model->window_ends) {
        model->used = 0;
        model->window_ends =
            now + window_of(model) - (model->throttle == FIXED_WINDOW ? now % window_of(model) : 0);
    }
}

/* In seconds: until a bucket is full, or a window gives something back. */
static double reset_of(const struct model *model, weir_time now)
{
    if (model->throttle == TOKEN_BUCKET) {
        return model->used / model->rate;
    }
    bool slides = model->throttle == SLIDING_WINDOW;
    return to_seconds((slides ? oldest_leaves(model) : model->window_ends) - now);
}

static weir_duration round_up(double seconds, weir_duration unit)
{
    return (weir_duration)ceil(seconds / to_seconds(unit) - 1e-9) * unit;
}

static const struct announcement *announce(struct model *model, weir_time now)
{
    struct announcement *out = &model->announcement;
    bool as_bucket = model->headers == AS_BUCKET;
    weir_duration unit = as_bucket ? WEIR_MILLIS(1) : WEIR_SECONDS(1);
    out->count = 0;
    if (model->headers != NO_HEADERS && model->throttle != NO_THROTTLE) {
        weir_duration window = round_up(size_of(model) / model->rate, unit);
        out->limits[out->count++] =
            (struct announced_limit){.id = 1,
                                     .is_bucket = as_bucket,
                                     .limit = size_of(model),
                                     .remaining = fmax(floor(size_of(model) - model->used), 0),
                                     .reset = round_up(reset_of(model, now), unit),
                                     .window = model->headers == WITH_POLICY ? window : 0};
    }
    if (model->headers != NO_HEADERS && model->token_rate > 0) {
        out->limits[out->count++] = (struct announced_limit){
            .id = 2,
            .unit = ANNOUNCED_TOKENS,
            .is_bucket = as_bucket,
            .limit = 10 * model->token_rate,
            .remaining = floor(10 * model->token_rate - model->tokens_used),
            .reset = round_up(model->tokens_used / model->token_rate, unit)};
    }
    return out;
}

/* Takes what a call uses, if all of it is there. */
static bool admit(struct model *model, weir_time now, int message)
{
    uint64_t seed = (uint64_t)message;
    double tokens = model->token_rate > 0
                        ? MODEL_MEAN_TOKENS * (0.2 + 0.0016 * (double)random_below(&seed, 1001))
                        : 0;
    if ((model->throttle != NO_THROTTLE && model->used + 1 > size_of(model)) ||
        model->tokens_used + tokens > 10 * model->token_rate) {
        return false;
    }
    model->used++;
    model->calls[model->call_count++ % MODEL_MAX_WINDOW] = now;
    model->tokens_used += tokens;
    model->tally.tokens += tokens;
    return true;
}

static struct reply refuse(struct model *model, weir_time now)
{
    bool has_window = model->throttle > TOKEN_BUCKET;
    weir_duration wait = round_up(has_window ? reset_of(model, now) : 1, WEIR_SECONDS(1));
    model->tally.refused++;
    return (struct reply){WEIR_BUSY, .takes = REFUSAL_LATENCY + model->way_back,
                          .delay = model->retry_after ? wait : 0,
                          .down = model->says_down && !model->retry_after,
                          .announcement = announce(model, now)};
}

static weir_duration service_time(struct model *model)
{
    double draw = uniform(model);
    double scale = 0.9 + 0.2 * draw;
    if (model->latencies == EXPONENTIAL) {
        scale = -log(draw);
    } else if (model->latencies == LONG_TAIL) {
        scale = (draw < 0.05 ? 50 : 1) / (0.05 * 50 + 0.95);
    }
    return (weir_duration)((double)model->latency * scale) + 1;
}

struct reply model_call(struct model *model, weir_time now, int message)
{
    weir_time *free_at = &model->free_at[0];
    for (size_t i = 1; i < model->workers; i++) {
        free_at = model->free_at[i] < *free_at ? &model->free_at[i] : free_at;
    }
    weir_time begins = model->workers > 0 ? MAX(now, *free_at) : now;
    refill(model, now);
    if (uniform(model) < model->noise) {
        model->tally.by_chance++;
        return refuse(model, now);
    }
    if ((model->sheds && begins > now) || !admit(model, now, message)) {
        return refuse(model, now);
    }
    *free_at = begins + service_time(model);
    model->tally.accepted++;
    model->tally.waited += to_seconds(*free_at - now);
    return (struct reply){WEIR_ACK, .takes = *free_at - now + model->way_back,
                          .announcement = announce(model, now)};
}

static struct reply ask_model(struct world *world, struct item *item)
{
    return model_call(world->user, world->now, item->index);
}

struct world *model_world(struct model *model, int messages, const char *options)
{
    model->latency = model->latency ? model->latency : WEIR_MILLIS(3);
    struct world *world =
        world_new((struct world){.seed = model->random,
                                 .has_store = true,
                                 .sink.announces_limits = model->headers != NO_HEADERS,
                                 .transit = WEIR_MILLIS(1),
                                 .receive = ask_model,
                                 .user = model,
                                 .capacity = messages});
    publish(world, messages, NO_KEY);
    pass(world, (weir_duration)(uniform(model) * 1e9));
    start(world, options);
    return world;
}

struct span run_for(struct world *world, int seconds)
{
    struct model *model = world->user;
    model->tally = (struct model_tally){0};
    pass(world, WEIR_SECONDS(seconds));
    struct model_tally seen = model->tally;
    return (struct span){.rate = seen.accepted / seconds,
                         .refused =
                             (seen.refused - seen.by_chance) / (seen.refused + seen.accepted),
                         .latency = seen.waited / seen.accepted / to_seconds(model->latency),
                         .tokens = seen.tokens / seconds};
}

void check_between(double value, double low, double high, const char *what, int line)
{
    if (!(value >= low && value <= high)) {
        fail_msg("line %d: %s is %g, not from %g to %g", line, what, value, low, high);
    }
}
