/* How an option is declared, by src/config for the engine or by an adapter for itself. */
#ifndef WEIR_PORT_OPTION_H
#define WEIR_PORT_OPTION_H

#include <stddef.h>
#include <weir/config.h>

#define KAFKA_PREFIX "kafka."
#define SINK_KAFKA_PREFIX "sink-kafka."

/* The heading of every source's options, in the help and the manual. */
#define READING "Reading"

enum option_type {
    TYPE_TEXT,
    TYPE_STATUSES, /* text, which a file may give as a list */
    TYPE_SWITCH,
    TYPE_CHOICE,
    TYPE_CHOICES, /* any of them, joined by commas; a bit for each */
    TYPE_COUNT,
    TYPE_DURATION,
    TYPE_SIZE,
    TYPE_LIMIT,
    TYPE_SELECTOR,
    TYPE_COST,
    TYPE_FILTER,
    TYPE_BACKOFF,
    TYPE_ADDRESS,
    TYPE_LIST,    /* texts, which add up in the order in which they were given */
    TYPE_HEADER,  /* one value for each header's name */
    TYPE_PROPERTY /* one value for each name after its prefix, such as KAFKA_PREFIX */
};

struct option {
    weir_option about;
    enum option_type type;
    size_t offset, size; /* of its field in its struct; no size if only the program reads it */
    int64_t min, max;    /* of a number; `min` is also the value of the first choice */
    const char *word;    /* stands for no number: AUTOMATIC, WEIR_FOREVER or no limit */
    bool by_source;      /* the default is not for parsing: the field is left zeroed */
    bool live;           /* it may change while a consumer runs */
    bool expands;    /* ${VARIABLE} is expanded in it wherever it is set, and not only in YAML */
    bool identifies; /* when given, it counts as part of the sink under a derived name */
    bool of_adapter; /* its field is in an adapter's own struct, and not in the settings */
    bool harmless;   /* another kind of source or sink ignores it, and does not refuse it */
};

#define OPTION_FIELD(type, member)                                                                 \
    .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define ADAPTER_FIELD(type, member) OPTION_FIELD(type, member), .of_adapter = true

/* The options of one kind of source or sink. Their names share one space with all the others. */
struct option_set {
    const struct option *items;
    size_t count;
    size_t size;           /* of the struct that they fill */
    const char *misplaced; /* ends the error "NAME: ...", when one is given for another kind */
};

#endif
