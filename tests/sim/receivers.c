#include "receivers.h"

#include <math.h>

#include "base/random.h"

#define REFUSAL_LATENCY WEIR_MILLIS(1)

static double uniform(struct model *model)
{
    return ((double)(random_next(&model->random) >> 12) + 0.5) / 0x1p52;
}

static bool throttles(struct model *model, weir_time now)
{
    if (model->throttle == NO_THROTTLE) {
        return false;
    }
    if (model->throttle == TOKEN_BUCKET) {
        model->used = fmax(model->used - to_seconds(now - model->used_at) * model->rate, 0);
    } else if (now / WEIR_SECONDS(1) != model->used_at / WEIR_SECONDS(1)) {
        model->used = 0;
    }
    model->used_at = now;
    if (model->used + 1 > (model->throttle == TOKEN_BUCKET ? model->burst : model->rate)) {
        return true;
    }
    model->used++;
    return false;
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

struct model_reply model_call(struct model *model, weir_time now)
{
    weir_time *free_at = &model->free_at[0];
    for (size_t i = 1; i < model->workers; i++) {
        free_at = model->free_at[i] < *free_at ? &model->free_at[i] : free_at;
    }
    weir_time begins = model->workers > 0 ? MAX(now, *free_at) : now;
    if (uniform(model) < model->noise || (model->sheds && begins > now) || throttles(model, now)) {
        model->tally.refused++;
        return (struct model_reply){now + REFUSAL_LATENCY, true,
                                    model->retry_after ? WEIR_SECONDS(1) : 0};
    }
    *free_at = begins + service_time(model);
    model->tally.accepted++;
    model->tally.waited += to_seconds(*free_at - now);
    return (struct model_reply){.at = *free_at};
}
