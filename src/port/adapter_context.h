/* What an adapter is opened with. All of it outlives the adapter. */
#ifndef WEIR_PORT_ADAPTER_CONTEXT_H
#define WEIR_PORT_ADAPTER_CONTEXT_H

#include "port/option.h"
#include "port/settings.h"

/* Whose system attributes a sink passes on. A source fetches and keeps them only then. */
struct system_attributes {
    bool of_sqs, of_pubsub;
};

struct adapter_context {
    const struct settings *settings;
    const struct logger *logger;
    struct loop *loop;
    struct source *source;           /* for a store or a sink, which are opened after it */
    struct store *store;             /* for a sink; NULL if there is none */
    struct system_attributes wanted; /* by the sink */
    bool probing; /* only checking: try the connection, and leave nothing changed */
};

#endif
