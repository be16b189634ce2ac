#include "port/sink.h"

void delivery_judge(struct delivery *delivery, weir_verdict verdict, const char *reason)
{
    for (uint32_t i = 0; i < delivery->count; i++) {
        /* 0 would mean "not tried", and be tried again at once, for ever. */
        delivery->messages[i]->verdict = verdict ? verdict : WEIR_RETRY;
        if (reason) {
            weir_message_set_reason(delivery->messages[i], reason);
        }
    }
    delivery->whole_batch = true;
}

weir_message *delivery_take(struct delivery *delivery)
{
    unsigned index = atomic_fetch_add_explicit(&delivery->taken, 1, memory_order_acq_rel);
    return index < delivery->count ? delivery->messages[index] : NULL;
}

size_t weir_batch_size(const weir_batch *batch)
{
    return batch->count;
}

weir_message *weir_batch_message(weir_batch *batch, size_t index)
{
    return index < batch->count ? batch->messages[index] : NULL;
}

void *weir_batch_connection(weir_batch *batch, const char *kind)
{
    return batch->kind && kind && strcmp(kind, batch->kind) == 0 ? batch->connection : NULL;
}

weir_checkpoint *weir_batch_checkpoint(weir_batch *batch)
{
    const struct checkpoint_maker *maker = &batch->delivery->checkpoint;
    return maker->make ? maker->make(maker) : NULL;
}
