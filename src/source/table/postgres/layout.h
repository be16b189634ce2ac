/* What PostgreSQL's catalog says of the table, as pieces of SQL in which it goes by the name t. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_LAYOUT_H
#define WEIR_SOURCE_TABLE_POSTGRES_LAYOUT_H

#include "source/table/postgres/session.h"
#include "source/table/reader.h"

#if WEIR_WITH_POSTGRES

/* What is worth a warning, though it may be meant. */
enum hazard { HAZARD_NO_INDEX, HAZARD_ROW_SECURITY, HAZARD_OTHER_DEFAULT, HAZARD_COUNT };

struct layout {
    struct arena arena;
    const char *table;
    const char *channel; /* the table's bare name */
    struct layout_column {
        const char *value; /* text, or else bytea */
        bool binary, json; /* as in a cell */
    } body, *selected;
    size_t selected_count;
    struct cell *cells; /* the options' */
    const char *id;
    const char *inserted_at; /* a column whose default is the time, or NULL::timestamptz */
    bool whole_row;
    bool unlogged;
    bool hazards[HAZARD_COUNT];

    int64_t sequence; /* its oid */
    int64_t first_id;
    const char *last_id; /* the highest that the sequence has given; NULL::int8 if that is secret */
    /* True while all that the inspection judged is as it was. */
    const char *unchanged;
    /* Ten times quicker: true while the server, the table, its columns and its sequence are. */
    const char *same_origin;
    uint64_t lineage, instance;
};

/* Replaces the layout, or refuses a table whose holes the fence could not judge. A standby gives
 * WEIR_UNSUPPORTED. */
weir_status layout_inspect(struct layout *layout, struct postgres_session *session,
                           struct table_options *options, weir_error *error);

/* Listens on the table's channel, unless a pooler is in the way. */
weir_status layout_listen(const struct layout *layout, struct postgres_session *session,
                          const struct table_options *options, weir_error *error);

/* For a query that found either condition false. Disconnects, and gives WEIR_CLOSED. */
weir_status layout_outdated(struct postgres_session *session, weir_error *error);

/* In a failover the address may lead to a standby for a while. */
static inline bool layout_may_pass(weir_status status)
{
    return status == WEIR_IO || status == WEIR_NO_MEMORY || status == WEIR_UNSUPPORTED ||
           status == WEIR_CLOSED;
}

#endif

#endif
