#include "runtime/adapters.h"

static const struct {
    const struct source_kind *kind;
    const char *system;
} sources[] = {
    {&table_source, "postgresql"}, {&sqs_source, "aws_sqs"}, {&pubsub_source, "gcp_pubsub"},
    {&kafka_source, "kafka"},      {&file_source, "file"}, /* last, since it takes a bare path */
};

static const struct sink_kind *const sinks[] = {
    &handler_sink, &batch_sink, &stdout_sink, &exec_sink, &pipe_sink, &sql_sink, &http_sink,
};

const struct source_kind *source_kind_for(const char *address)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (sources[i].kind->matches(address)) {
            return sources[i].kind;
        }
    }
    return NULL;
}

const struct sink_kind *sink_kind_for(const struct settings *settings)
{
    for (size_t i = 0; i < COUNT_OF(sinks); i++) {
        if (sinks[i]->matches(settings)) {
            return sinks[i];
        }
    }
    return NULL;
}

const char *source_system(const struct source_kind *kind, const char *address)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(sources) && sources[i].kind != kind) {
        i++;
    }
    return after_prefix(address, "sqlite:") ? "sqlite" : sources[i].system;
}
