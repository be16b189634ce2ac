#include "config/adapters.h"

const struct source_kind *const source_kinds[] = {
    &file_source, &table_source, &kafka_source, &sqs_source, &pubsub_source, &rabbitmq_source,
};
const size_t source_kind_count = COUNT_OF(source_kinds);

const struct sink_kind *const sink_kinds[] = {
    &handler_sink, &batch_sink, &stdout_sink, &exec_sink,   &pipe_sink,     &sql_sink,
    &http_sink,    &kafka_sink, &sqs_sink,    &pubsub_sink, &rabbitmq_sink,
};
const size_t sink_kind_count = COUNT_OF(sink_kinds);

/* Backwards, so that the file, which takes a bare path, is asked last. */
const struct source_kind *source_kind_for(const char *address)
{
    for (size_t i = source_kind_count; i-- > 0;) {
        if (source_kinds[i]->matches(address)) {
            return source_kinds[i];
        }
    }
    return NULL;
}

const struct sink_kind *sink_kind_for(const struct settings *settings)
{
    for (size_t i = 0; i < sink_kind_count; i++) {
        if (sink_kinds[i]->matches(settings)) {
            return sink_kinds[i];
        }
    }
    return NULL;
}
