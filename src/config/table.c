/* The options that belong to no source or sink, and the order of all. Flags, variables, YAML keys,
 * the help and the manual all come from here. */
#include "config/adapters.h"
#include "config/option.h"

#define FIELD(member) OPTION_FIELD(struct settings, member)

#define MINUTE WEIR_SECONDS(60)
#define DAY WEIR_SECONDS(86400)
#define GIB ((int64_t)1 << 30)

#define ROUTE "Source and sink"
#define FLOW "Concurrency and fetching"
#define RATES "Rates"
#define KEYS "Keys and order"
#define FAILURE "Failure"
#define PROGRESS "Progress"
#define RUNNING "Running"

/* clang-format off */
static const struct option before_sources[] = {
    {{"source", ROUTE, "ADDRESS", NULL,
      "Where messages come from: a file, a folder or a quoted pattern, as `PATH` or `file:PATH`, "
      "`-` for standard input, `sqlite:PATH`, "
      "`postgres://...`, `sqs:NAME`, `sqs:QUEUE_URL`, `pubsub:projects/P/subscriptions/S`, "
      "`kafka://BROKERS/TOPIC` or `amqp(s)://HOST/VHOST?queue=NAME`."},
     TYPE_TEXT, FIELD(source)},
    {{"sink", ROUTE, "ADDRESS", "stdout for a log",
      "Where they go: `stdout`, `exec:COMMAND`, `pipe:COMMAND`, `http://...`, `https://...`, "
      "`sql:STATEMENTS`, `kafka://BROKERS/TOPIC`, `sqs:NAME`, `pubsub:projects/P/topics/T` or "
      "`amqp(s)://HOST/VHOST?exchange=E&routing-key=K`. "
      "A URL or a destination is a template, as in `https://api.example/users/{{/id}}` or "
      "`{{column:url}}`. A queue needs one named, since it deletes."},
     TYPE_TEXT, FIELD(sink), .by_source = true},
    {{"body", ROUTE, "TEMPLATE", "the message's",
      "What is sent by HTTP or published, such as `{\"input\": \"{{/text}}\"}`. A placeholder is a "
      "selector in double braces, and its value is escaped to suit `content-type`."},
     TYPE_TEXT, FIELD(body), .by_source = true, .identifies = true},
    {{"body-file", ROUTE, "PATH", NULL, "A file that holds `body`."},
     TYPE_TEXT, FIELD(body_file)},
    {{"results", ROUTE, "PATH|stdout|sql:STATEMENTS", NULL,
      "Where to save each reply, or what each command or worker gives back: as JSON Lines, or by "
      "statements with `:result` in the store. With a store, a file or SQL gets exactly one for "
      "each message."},
     TYPE_TEXT, FIELD(results), .identifies = true},
    {{"store", ROUTE, "ADDRESS", "a table's own database, sqlite:weir.db for a file, else none",
      "Where positions and dead letters are kept: `sqlite:PATH`, `postgres://...` or `none`. The "
      "sink `stdout` is a preview that stores nothing, unless `name` or `store` is given."},
     TYPE_TEXT, FIELD(store), .by_source = true},
    {{"name", ROUTE, "NAME", "derived from the source",
      "Whose progress this is, and the Kafka group. As a flag beside a file of several "
      "consumers, it picks one."},
     TYPE_TEXT, FIELD(name), .by_source = true},
    {{"setup", ROUTE, "SQL", NULL,
      "Statements to run on the store at the start, such as CREATE TABLE IF NOT EXISTS."},
     TYPE_TEXT, FIELD(setup)},

    {{"start", READING, "beginning|end", "beginning",
      "Where a log starts when no position is stored. A Kafka group's committed offset comes "
      "first."},
     TYPE_CHOICE, FIELD(start)},
};

static const struct option before_sinks[] = {
    {{"unwrap", READING, "sns|eventbridge", NULL,
      "Take each message and its attributes out of that envelope, before any selector runs. "
      "`sns,eventbridge` opens both. Any other body passes as it is."},
     TYPE_CHOICES, FIELD(unwrap)},
    {{"filter", READING, "SELECTOR=VALUE,...", NULL,
      "Deliver only the messages that have one of these values. A log passes over the others; a "
      "queue needs `unmatched`."},
     TYPE_FILTER, FIELD(filter)},
    {{"unmatched", READING, "ack|return", NULL,
      "Whether a queue's messages that the filter refuses are deleted, or handed back."},
     TYPE_CHOICE, FIELD(unmatched), .min = UNMATCHED_ACK},
    {{"id-from", READING, "SELECTOR", "the source's own id",
      "Where a message states its id, such as `/event_id` or `attr:message_id`. With it, `sql:` "
      "skips a message that was sent twice. A message without one is rejected."},
     TYPE_SELECTOR, FIELD(id_from), .by_source = true},
    {{"max-message-size", READING, "SIZE", "16MiB", "A larger message is rejected."},
     TYPE_SIZE, FIELD(max_message_size), .min = 1, .max = GIB},

    {{"concurrency", FLOW, "N|auto", "10",
      "How many deliveries run at once. `auto` follows the receiver's latency."},
     TYPE_COUNT, FIELD(concurrency), .min = 1, .max = MAX_CONCURRENCY, .word = "auto",
     .live = true},
    {{"max-in-flight", FLOW, "N|auto", "auto",
      "The most messages held or asked for. `auto` is the concurrency plus the prefetch. A number "
      "lowers the default `batch`."},
     TYPE_COUNT, FIELD(max_in_flight), .min = 1, .max = 10000000, .word = "auto", .live = true},
    {{"batch", FLOW, "N", "by source",
      "The most messages in a fetch, in a transaction, and in a request that holds several."},
     TYPE_COUNT, FIELD(batch), .min = 1, .max = 1000000, .by_source = true},
    {{"linger", FLOW, "DURATION", "50ms",
      "For a sink that sends several messages in a request: the longest wait for a fuller one."},
     TYPE_DURATION, FIELD(linger), .max = WEIR_SECONDS(3600)},
    {{"mode", FLOW, "auto|always-poll-max-messages|fixed-high-throughput", "auto",
      "How to poll. `auto` keeps one poll open while the source is idle, and several while it is "
      "busy. `always-poll-max-messages` also waits until it can ask for a whole batch. "
      "`fixed-high-throughput` always keeps several open."},
     TYPE_CHOICE, FIELD(mode)},
    {{"max-wait", FLOW, "DURATION", "10s",
      "The longest wait for a release before gates that granted nothing are asked again."},
     TYPE_DURATION, FIELD(max_wait), .min = WEIR_MILLIS(1), .max = DAY},
    {{"poll-time", FLOW, "DURATION", "10s", "The length of a long poll."},
     TYPE_DURATION, FIELD(poll_time), .max = 10 * MINUTE},
    {{"poll-period", FLOW, "DURATION", "by source",
      "How often an idle log is read, and a stream with unlimited demand polls."},
     TYPE_DURATION, FIELD(poll_period), .min = WEIR_MILLIS(1), .max = DAY, .by_source = true},
    {{"max-bytes", FLOW, "SIZE", "64MiB", "Fetching pauses while held messages take this much."},
     TYPE_SIZE, FIELD(max_bytes), .min = 1, .max = 1024 * GIB},

    {{"rate", RATES, "LIMIT", "unlimited",
      "The most credits that may start, retries included: `50/s`, `3000/min`, `1/10s`, `5MiB/s`, "
      "`50/s burst 10`, `100/10s quota`, or by tag, `read=100/s, write=5/s`. Join several with "
      "`and`, each with its own cost: `500/min and 200000/min cost result:/usage/total_tokens`. "
      "`0/s` pauses."},
     TYPE_LIMIT, FIELD(rate), .word = "unlimited", .live = true},
    {{"tag", RATES, "SELECTOR", NULL, "Which tag of `rate` a message draws on."},
     TYPE_SELECTOR, FIELD(tag)},
    {{"cost", RATES, "COST", "1",
      "How many credits a message takes, under a limit with no cost of its own: a number, `bytes`, "
      "`request` for one a delivery, a selector, or `result:` and a JSON Pointer."},
     TYPE_COST, FIELD(cost)},
    {{"tasks", RATES, "N", "1",
      "Divides `rate` among that many processes, without coordination. With a limit store it "
      "counts only for `limit-outage share`."},
     TYPE_COUNT, FIELD(tasks), .min = 1, .max = 1000000},
    {{"limit-store", RATES, "ADDRESS", NULL,
      "Where a fleet shares its rates: `redis://...`, `postgres://...` or `sqlite:PATH`."},
     TYPE_TEXT, FIELD(limit_store)},
    {{"limit-name", RATES, "NAME", "the consumer's name",
      "Consumers with the same limit name share their rates: in a fleet through `limit-store`, and "
      "in one file with or without it."},
     TYPE_TEXT, FIELD(limit_name), .by_source = true},
    {{"limit-outage", RATES, "pause|share|full", "pause",
      "While the limit store is down: start nothing, go on at the rate divided by `tasks`, or "
      "go on at the full rate, which a fleet then exceeds."},
     TYPE_CHOICE, FIELD(limit_outage)},

    {{"key", KEYS, "SELECTOR", "the message group, ordering key or Kafka key",
      "A message's key: a JSON Pointer into the body such as `/tenant/id`, `attr:NAME` or "
      "`column:NAME`."},
     TYPE_SELECTOR, FIELD(key), .by_source = true},
    {{"limit-key", KEYS, "SELECTOR", "the key, or a host from the message",
      "What `key-rate`, `key-concurrency` and health are kept by, such as a tenant where `key` is "
      "an order. A refusal then pauses only that limit key."},
     TYPE_SELECTOR, FIELD(limit_key), .by_source = true},
    {{"key-concurrency", KEYS, "N|unlimited", "unlimited",
      "The most deliveries of one limit key at once, in this process."},
     TYPE_COUNT, FIELD(key_concurrency), .min = 1, .max = MAX_CONCURRENCY, .word = "unlimited"},
    {{"key-rate", KEYS, "LIMIT", "unlimited",
      "Limits for each limit key, written as for `rate` but without tags. A throttled key is parked, and delays no other."},
     TYPE_LIMIT, FIELD(key_rate), .word = "unlimited", .live = true},
    {{"overflow", KEYS, "wait|defer", "wait",
      "When parking is full, a queue stops fetching, or hands the key's excess back with a delay, "
      "which spends receive count."},
     TYPE_CHOICE, FIELD(overflow)},
    {{"order", KEYS, "none|key|all", "key for logs and ordered queues, else none",
      "Which messages wait for the one before: none, those of one key, or all."},
     TYPE_CHOICE, FIELD(order), .min = ORDER_NONE, .by_source = true},

    {{"attempts", FAILURE, "N", "5, or 1 for SQS or Pub/Sub with no dead-letter store",
      "How often a message is tried before it is rejected. With `retry-for` the default is no "
      "limit."},
     TYPE_COUNT, FIELD(attempts), .min = 1, .max = 1000000, .by_source = true},
    {{"backoff", FAILURE, "FIRST..LONGEST", "1s..60s",
      "The wait between attempts. It doubles, with jitter; a single duration stays as it is. In a "
      "list, such as `5s,5min,30min,2h`, the last repeats."},
     TYPE_BACKOFF, FIELD(backoff), .max = DAY},
    {{"retry-for", FAILURE, "DURATION|unlimited", "unlimited",
      "Give up on a message this long after it first failed, or first waited for its failing limit "
      "key. Time in an outage of the whole receiver does not count."},
     TYPE_DURATION, FIELD(retry_for), .min = WEIR_MILLIS(1), .max = 365 * DAY, .word = "unlimited"},
    {{"outage-after", FAILURE, "N|never", "10",
      "So many different messages that fail with no success between are an outage, of their limit "
      "key or of the receiver, and spend no attempts. With `never` every failure spends one."},
     TYPE_COUNT, FIELD(outage_after), .min = 2, .max = 1000000, .word = "never"},
    {{"max-waiting-bytes", FAILURE, "SIZE", "1GiB; for a broker's queue 0, unless retry-for is set",
      "The most that waiting and parked messages may take in the store. Beyond it the source "
      "pauses. A key may always have 1,000 parked."},
     TYPE_SIZE, FIELD(max_waiting_bytes), .max = 1024 * 1024 * GIB, .by_source = true},
    {{"timeout", FAILURE, "DURATION|never", "5min", "How long one delivery may take."},
     TYPE_DURATION, FIELD(timeout), .min = WEIR_MILLIS(1), .max = 365 * DAY, .word = "never"},
    {{"max-outage", FAILURE, "DURATION|never", "never, or 5min for an input that ends",
      "The run fails, with nothing lost, once the sink, the source or the store has been down "
      "for this long. A stream never does."},
     TYPE_DURATION, FIELD(max_outage), .min = WEIR_MILLIS(1), .max = 365 * DAY, .word = "never",
     .by_source = true},
    {{"dead-letter", FAILURE, "store|none|drop|broker", "store where there is one, else none",
      "What becomes of a rejected message. With `none` a queue's goes back to the broker, a "
      "file's is reported, and any other log's halts its segment. With `broker` RabbitMQ "
      "sends it to the queue's dead-letter exchange, or deletes it if there is none."},
     TYPE_CHOICE, FIELD(dead_letter), .min = DEAD_LETTER_STORE, .by_source = true},

    {{"segments", PROGRESS, "N", "1", "How many segments a table starts with; 16 under `consume delete`."},
     TYPE_COUNT, FIELD(segments), .min = 1, .max = MAX_SEGMENTS},
    {{"max-segments", PROGRESS, "N|auto", "auto",
      "The most segments that this process claims. `auto` is a fair share."},
     TYPE_COUNT, FIELD(max_segments), .min = 1, .max = 1000000, .word = "auto"},
    {{"progress", PROGRESS, "batch|manual", "batch",
      "Store the position with each batch, or only at the checkpoints that a C handler commits."},
     TYPE_CHOICE, FIELD(progress)},
    {{"claim-timeout", PROGRESS, "DURATION", "10s",
      "How long a silent process keeps its segments. It renews them three times as often."},
     TYPE_DURATION, FIELD(claim_timeout), .min = WEIR_MILLIS(30), .max = DAY},
    {{"seen-retention", PROGRESS, "DURATION", "the longest that the broker keeps a message, or 14d",
      "How long the ids of a queue's messages, or those from `id-from`, are remembered, so that "
      "each takes effect in SQL once."},
     TYPE_DURATION, FIELD(seen_retention), .min = WEIR_MILLIS(1), .max = 3650 * DAY,
     .by_source = true},
};

static const struct option after_sinks[] = {
    {{"until-idle", RUNNING, "DURATION|never", "never",
      "End the run after this long with nothing held or fetched."},
     TYPE_DURATION, FIELD(until_idle), .max = 365 * DAY, .word = "never"},
    {{"max-messages", RUNNING, "N|unlimited", "unlimited",
      "End the run once so many messages are acknowledged or rejected. It takes no more than that, "
      "and the next run goes on from there."},
     TYPE_COUNT, FIELD(max_messages), .min = 1, .max = 1000000000, .word = "unlimited"},
    {{"max-rejects", RUNNING, "N|unlimited", "unlimited",
      "Stop, and fail the run, once so many messages are rejected."},
     TYPE_COUNT, FIELD(max_rejects), .min = 1, .max = 1000000000, .word = "unlimited"},
    {{"dry-run", RUNNING, NULL, NULL,
      "Print the first `max-messages` requests, or 10, with their secrets starred. Nothing is "
      "sent, acknowledged or stored."},
     TYPE_SWITCH, FIELD(dry_run)},
    {{"stop-timeout", RUNNING, "DURATION|never", "20s",
      "How long a stop waits for the deliveries that are running."},
     TYPE_DURATION, FIELD(stop_timeout), .max = 365 * DAY, .word = "never"},
    {{"listen", RUNNING, "[HOST:]PORT", "off",
      "Serve `/metrics`, `/healthz`, `/readyz`, `/status` and a live page. A bare port binds "
      "loopback. The library ignores it."},
     TYPE_ADDRESS, .word = "off"},
    {{"log-level", RUNNING, "debug|info|warning|error", "info", "The least that is logged."},
     TYPE_CHOICE, FIELD(logger.level), .min = WEIR_LOG_DEBUG},
    {{"log-format", RUNNING, "text|json", "text",
      "Plain lines, or a JSON object a line. The library ignores it."},
     TYPE_CHOICE, .min = 0},
};
/* clang-format on */

/* The option at `*index`. If the set has too few, or is NULL, the index moves past it. */
static const struct option *pick(const struct option_set *set, size_t *index)
{
    size_t count = set ? set->count : 0;
    if (*index < count) {
        return &set->items[*index];
    }
    *index -= count;
    return NULL;
}

#define SET_OF(array) (&(struct option_set){.items = (array), .count = COUNT_OF(array)})

const struct option *option_at(size_t index)
{
    const struct option *option = pick(SET_OF(before_sources), &index);
    for (size_t i = 0; !option && i < source_kind_count; i++) {
        option = pick(source_kinds[i]->options, &index);
    }
    if (!option) {
        option = pick(SET_OF(before_sinks), &index);
    }
    for (size_t i = 0; !option && i < sink_kind_count; i++) {
        option = pick(sink_kinds[i]->options, &index);
    }
    return option ? option : pick(SET_OF(after_sinks), &index);
}

const weir_option *weir_option_at(size_t index)
{
    const struct option *option = option_at(index);
    return option ? &option->about : NULL;
}
