/* Puts messages together from their frames, and hands them to fetches. */
#include "base/error.h"

#if WEIR_WITH_RABBITMQ

#include <stdlib.h>

#include "io/clock.h"
#include "source/rabbitmq/queue.h"

/* No broker can be set to take a larger one. */
#define MAX_BODY (512 * MIB)
/* A new consumer needs a moment to bring what is there. */
#define MIN_FETCH_WAIT WEIR_MILLIS(250)

static uint64_t consumer_number(amqp_bytes_t tag)
{
    uint64_t number = 0;
    for (size_t i = 0; i < tag.len; i++) {
        number = number * 10 + (uint64_t)(((const char *)tag.bytes)[i] - '0');
    }
    return number;
}

static bool begin_message(struct rabbitmq_queue *queue, const amqp_basic_deliver_t *deliver)
{
    struct unacked *unacked = malloc(sizeof *unacked);
    if (!unacked) {
        return false;
    }
    weir_bytes exchange = from_amqp(deliver->exchange);
    weir_bytes routing_key = from_amqp(deliver->routing_key);
    *unacked = (struct unacked){.tag = deliver->delivery_tag,
                                .consumer = consumer_number(deliver->consumer_tag),
                                .arrived = queue->connection.heard_at,
                                .redelivered = deliver->redelivered,
                                .exchange_size = exchange.size,
                                .routing_key_size = routing_key.size};
    memcpy(queue->route, exchange.data, exchange.size);
    memcpy(queue->route + exchange.size, routing_key.data, routing_key.size);
    if (unacked->consumer == queue->consumer) {
        queue->unsettled++;
    }
    queue->incoming = unacked;
    return true;
}

static bool begin_body(struct rabbitmq_queue *queue, amqp_bytes_t properties, uint64_t body_size)
{
    struct unacked *unacked = queue->incoming;
    size_t route_size = unacked->exchange_size + unacked->routing_key_size;
    unacked->content =
        body_size <= MAX_BODY ? malloc(route_size + properties.len + body_size) : NULL;
    if (!unacked->content) {
        return false;
    }
    unacked->properties_size = properties.len;
    unacked->body_size = body_size;
    memcpy(unacked->content, queue->route, route_size);
    memcpy(unacked->content + route_size, properties.bytes, properties.len);
    queue->body_received = 0;
    return true;
}

static void add_to_body(struct rabbitmq_queue *queue, amqp_bytes_t fragment)
{
    struct unacked *unacked = queue->incoming;
    size_t start = unacked->exchange_size + unacked->routing_key_size + unacked->properties_size;
    size_t size = MIN(fragment.len, unacked->body_size - queue->body_received);
    memcpy(unacked->content + start + queue->body_received, fragment.bytes, size);
    queue->body_received += size;
}

static void end_message(struct rabbitmq_queue *queue)
{
    struct unacked *unacked = queue->incoming;
    double size = (double)(sizeof *unacked + unacked->properties_size + unacked->body_size);
    queue->mean_size += (size - queue->mean_size) / 8;
    list_append(&queue->arrived, &unacked->link);
    queue->incoming = NULL;
}

bool receive_frame(struct rabbitmq_queue *queue, const amqp_frame_t *frame)
{
    const struct unacked *incoming = queue->incoming;
    if (!incoming) {
        bool delivers = frame->frame_type == AMQP_FRAME_METHOD &&
                        frame->payload.method.id == AMQP_BASIC_DELIVER_METHOD;
        return !delivers || begin_message(queue, frame->payload.method.decoded);
    }
    if (frame->frame_type == AMQP_FRAME_HEADER && !incoming->content) {
        if (!begin_body(queue, frame->payload.properties.raw,
                        frame->payload.properties.body_size)) {
            return false;
        }
    } else if (frame->frame_type == AMQP_FRAME_BODY && incoming->content) {
        add_to_body(queue, frame->payload.body_fragment);
    }
    if (incoming->content && queue->body_received == incoming->body_size) {
        end_message(queue);
    }
    return true;
}

static void fill(struct rabbitmq_queue *queue, struct fetch *fetch)
{
    size_t bytes = 0;
    fetch->generation = queue->source.generation;
    while (queue->arrived.first && fetch->batch.count < fetch->max_messages &&
           bytes <= fetch->max_bytes) {
        struct unacked *unacked = LIST_FIRST_OF(&queue->arrived, struct unacked, link);
        if (!decode_message(queue, unacked, &fetch->batch)) {
            error_no_memory(&fetch->job.error);
            job_finish(&fetch->job, OUTCOME_FATAL);
            return;
        }
        bytes += unacked->body_size;
        free(unacked->content);
        unacked->content = NULL;
        list_move(&queue->held, &unacked->link);
    }
    job_finish(&fetch->job, OUTCOME_DONE);
}

void receive_serve(struct rabbitmq_queue *queue, weir_time now)
{
    LIST_EACH (fetch, &queue->fetches, struct fetch, job.link) {
        weir_time deadline = *(const weir_time *)fetch->job.state;
        if (queue->window == 0) {
            job_finish(&fetch->job, OUTCOME_DONE);
        } else if (queue->arrived.first || deadline <= now) {
            fill(queue, fetch);
        } else {
            alarm_set(queue->alarm, deadline);
        }
    }
}

void receive_fetch(struct source *source, struct fetch *fetch)
{
    struct rabbitmq_queue *queue = queue_of(source);
    if (queue->connection.phase == RABBITMQ_READY && queue->arrived.first) {
        fill(queue, fetch);
        return;
    }
    weir_time *deadline = arena_take(&fetch->batch.arena, sizeof *deadline);
    if (!deadline) {
        error_no_memory(&fetch->job.error);
        job_finish(&fetch->job, OUTCOME_FATAL);
        return;
    }
    *deadline = time_after(clock_now(), MAX(fetch->wait, MIN_FETCH_WAIT));
    fetch->job.state = deadline;
    list_append(&queue->fetches, &fetch->job.link);
    rabbitmq_connect(&queue->connection);
    alarm_set(queue->alarm, 0);
}

void receive_cancel(struct source *source, struct fetch *fetch)
{
    (void)source;
    error_format(&fetch->job.error, WEIR_CLOSED, "cancelled");
    job_finish(&fetch->job, OUTCOME_AGAIN);
}

#endif
