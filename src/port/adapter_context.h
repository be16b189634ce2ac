/* What an adapter is opened with. All of it outlives the adapter. */
#ifndef WEIR_PORT_ADAPTER_CONTEXT_H
#define WEIR_PORT_ADAPTER_CONTEXT_H

#include "port/option.h"
#include "port/settings.h"

enum secrecy {
    PART_PUBLIC,
    PART_SECRET,  /* it is starred wherever a message is shown */
    PART_WITHHELD /* and it is left out of what is sent */
};

/* A part of a message that one of the sink's templates names. */
struct named_part {
    const struct named_part *next;
    const char *option;
    struct selector selector;
    enum secrecy secrecy;
};

/* What a sink needs of a message, which a source fetches and keeps only then. */
struct wanted_parts {
    bool of_sqs, of_pubsub; /* their system attributes */
    const struct named_part *named;
};

struct adapter_context {
    const struct settings *settings;
    const struct logger *logger;
    struct loop *loop;
    struct source *source;      /* for a store or a sink, which are opened after it */
    struct store *store;        /* for a sink; NULL if there is none */
    struct wanted_parts wanted; /* by the sink */
    bool probing;               /* only checking: try the connection, and leave nothing changed */
    bool observing; /* with `probing`: only looking, which needs no right to take messages */
};

#endif
