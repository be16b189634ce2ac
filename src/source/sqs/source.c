/* Amazon SQS as a source, on its JSON protocol. */
#include <stdlib.h>
#include <sys/random.h>

#include "base/error.h"
#include "io/clock.h"
#include "source/sqs/queue.h"
#include "source/sqs/settings.h"

/* SQS refuses to hide a message for more than 12 hours from when it, not we, saw the receive. */
#define MAX_LEASE WEIR_SECONDS(12 * 3600 - 60)
#define FIRST_REPLY_TIMEOUT WEIR_SECONDS(5)

static bool matches(const char *address)
{
    return after_prefix(address, "sqs:") != NULL;
}

static weir_status describe(const struct settings *settings, struct arena *arena,
                            struct source_traits *traits, weir_error *error)
{
    struct sqs_address address;
    weir_status status = sqs_address_parse(&address, arena, "source", settings->source, error);
    if (status != WEIR_OK) {
        return status;
    }
    *traits = (struct source_traits){
        .shape = SHAPE_QUEUE,
        .system = "aws_sqs",
        .name = arena_format(arena, "sqs:%s", address.name).data,
        .batch = SQS_BATCH,
        .fetch_size = SQS_BATCH,
        .fetches = 8, /* each has a connection, and over TLS that takes 150 KiB */
        .poll_period = WEIR_MILLIS(100),
        .backlog_period = WEIR_SECONDS(10), /* each is a request that is billed */
        .has_times = true,
        .ordered = address.fifo,
        .settle_size = SQS_BATCH,
        .first_lease = WEIR_SECONDS(30),
        .lease = WEIR_SECONDS(30),
        .max_lease = MAX_LEASE,
        .max_delay = MAX_LEASE,
        .retention = WEIR_SECONDS(14 * 24 * 3600),
        .redrives = true,
    };
    return traits->name ? WEIR_OK : error_no_memory(error);
}

static void close_queue(struct source *source)
{
    struct sqs_queue *queue = CONTAINER_OF(source, struct sqs_queue, source);
    aws_client_free(queue->client);
    sqs_decoder_free(&queue->decoder);
    json_parser_free(&queue->parser);
    aws_config_free(&queue->config);
    free(queue);
}

static const struct source_ops ops = {.fetch = sqs_fetch,
                                      .cancel = sqs_cancel,
                                      .settle = sqs_settle,
                                      .measure_backlog = sqs_measure_backlog,
                                      .close = close_queue};

static weir_status open_queue(struct source **source, const struct adapter_context *context,
                              const struct source_traits *traits, weir_error *error)
{
    struct sqs_queue *queue = malloc(sizeof *queue);
    if (!queue) {
        return error_no_memory(error);
    }
    *queue = (struct sqs_queue){.source = {.ops = &ops, .traits = *traits},
                                .context = context,
                                .reply_timeout = FIRST_REPLY_TIMEOUT,
                                .attempts_id = (uint64_t)clock_now()};
    (void)!getrandom(&queue->attempts_id, sizeof queue->attempts_id, GRND_NONBLOCK);
    weir_status status = aws_config_load(&queue->config, error);
    if (status == WEIR_OK) {
        status = sqs_address_parse(&queue->address, &queue->config.arena, "source",
                                   context->settings->source, error);
    }
    if (status == WEIR_OK) {
        status = sqs_locate(&queue->service, &queue->config, &queue->address, error);
    }
    if (status == WEIR_OK && sqs_settings(context->settings)->verify_md5) {
        status = sqs_decoder_check_digests(&queue->decoder, error);
    }
    if (status == WEIR_OK) {
        status =
            aws_client_new(&queue->client, context->loop, context->logger, &queue->service, error);
    }
    if (status == WEIR_OK) {
        status = sqs_inspect(queue, error);
    }
    if (status != WEIR_OK) {
        close_queue(&queue->source);
        return status;
    }
    *source = &queue->source;
    return WEIR_OK;
}

const struct source_kind sqs_source = {
    .options = &sqs_option_set, .matches = matches, .describe = describe, .open = open_queue};
