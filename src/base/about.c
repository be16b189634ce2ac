/* The library's fixed words: its version, and the names of what can hold it back. */
#include <weir/stats.h>

#include "base/macros.h"

static const struct {
    const char *name, *advice;
} holds[] = {
    [WEIR_HOLD_EMPTY] = {"empty", "the source has nothing"},
    [WEIR_HOLD_FETCH] = {"fetch", "the source is slow to answer"},
    [WEIR_HOLD_GATE] = {"gate", "raise max-in-flight, or the gate's limit"},
    [WEIR_HOLD_RATE] = {"rate", "raise rate to go faster"},
    [WEIR_HOLD_KEY] = {"key", "see key-rate, order and backoff"},
    [WEIR_HOLD_CONCURRENCY] = {"concurrency", "raise concurrency to go faster"},
    [WEIR_HOLD_MEMORY] = {"memory", "raise max-bytes"},
    [WEIR_HOLD_RECEIVER] = {"receiver", "the receiver is busy or slow"},
    [WEIR_HOLD_STORE] = {"store", "the store is slow or taken; see batch"},
    [WEIR_HOLD_TRANSACTION] = {"transaction", "end the open transaction"},
    [WEIR_HOLD_DEMAND] = {"demand", "request more"},
    [WEIR_HOLD_PAUSE] = {"pause", "it is paused, until weir resume"},
};

const char *weir_version(void)
{
    return WEIR_VERSION_TEXT;
}

const char *weir_hold_name(weir_hold hold)
{
    return (size_t)hold < COUNT_OF(holds) ? holds[hold].name : NULL;
}

const char *weir_hold_advice(weir_hold hold)
{
    return (size_t)hold < COUNT_OF(holds) ? holds[hold].advice : NULL;
}
