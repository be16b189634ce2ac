/* Tells a cluster that is out of reach from a topic that is idle: both leave the queues empty.
 * librdkafka says when it has lost every broker, but not when it has one again, so that is asked.
 */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include "io/clock.h"
#include "source/kafka/kafka.h"

#define PROBE_MILLIS 1000

/* On the worker. */
static void probe(struct task *task)
{
    struct kafka *kafka = CONTAINER_OF(task, struct kafka, outage.probe);
    rd_kafka_resp_err_t code = kafka_refresh(kafka, PROBE_MILLIS);
    /* A request that timed out had a connection, on which it may be waiting behind a long fetch. */
    kafka->outage.connected = !code || code == RD_KAFKA_RESP_ERR__TIMED_OUT;
}

static void on_probed(struct task *task)
{
    struct kafka *kafka = CONTAINER_OF(task, struct kafka, outage.probe);
    kafka->outage.probing = false;
    kafka->outage.state = kafka->outage.connected ? OUTAGE_NONE : OUTAGE_CONFIRMED;
    kafka->source.readable = true;
}

void kafka_outage_tick(struct kafka *kafka)
{
    struct kafka_outage *outage = &kafka->outage;
    if (outage->state == OUTAGE_NONE && kafka->reader.client.disconnected) {
        outage->state = OUTAGE_SUSPECTED;
        outage->since = clock_now();
        kafka->reader.client.disconnected = false;
    }
    if (outage->state == OUTAGE_NONE) {
        return;
    }
    /* The engine times only failed fetches, and a member that has lost its group makes none. */
    if (outage->state == OUTAGE_CONFIRMED &&
        clock_now() - outage->since > kafka->settings->max_outage) {
        kafka_fail(kafka, WEIR_TIMEOUT, "no broker has answered for longer than max-outage");
    }
    if (!outage->probing) {
        outage->probing = true;
        outage->connected = false;
        outage->probe = (struct task){.run = probe, .done = on_probed};
        workers_submit(kafka->workers, &outage->probe);
    }
}

#endif
