/* Waiting: at a hole for the fence to judge it, and at the end for a notification. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include <stdio.h>

#include "base/error.h"
#include "io/clock.h"

#define SHORTEST_PAUSE WEIR_MILLIS(4) /* between looks at a hole */
#define LONGEST_PAUSE WEIR_MILLIS(250)
#define FIRST_WAIT WEIR_MILLIS(250)  /* at a hole in the first read, which may be the only one */
#define BLOCKS_AFTER WEIR_SECONDS(1) /* a transaction that lasts this long is named */

/* One statement will do for the fence's look: its snapshot is older than its list of locks. */
static weir_status look_at_hole(struct postgres_reader *postgres, weir_error *error)
{
    const struct layout *layout = &postgres->layout;
    PGresult *result;
    weir_status status = session_query(
        &postgres->session, &result, error,
        "SELECT (SELECT min(%s) FROM %s t WHERE %s > %" PRId64 "), (SELECT max(%s) FROM %s t),"
        " (SELECT string_agg(CASE WHEN pid IS NULL THEN '%c' ELSE '' END || virtualtransaction, ' "
        "')"
        "  FROM pg_locks WHERE relation = %" PRId64
        "::oid AND mode = 'RowExclusiveLock' AND granted"
        "  AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"
        " WHERE %s",
        layout->id, layout->table, layout->id, postgres->hole.after, layout->id, layout->table,
        PREPARED_MARK, layout->sequence, layout->unchanged);
    if (status == WEIR_OK && PQntuples(result) > 0 &&
        !fence_look(&postgres->fence, result_integer(result, 1, INT64_MIN), result_text(result, 2),
                    clock_now())) {
        status = error_no_memory(error);
    }
    if (status == WEIR_OK) {
        int64_t next = result_integer(result, 0, INT64_MIN);
        postgres->hole.open = !fence_allows(&postgres->fence, postgres->hole.after, next);
    }
    PQclear(result);
    return status;
}

static weir_time next_look(const struct postgres_reader *postgres)
{
    weir_time now = clock_now();
    return now + MIN(MAX((now - postgres->hole.since) / 4, SHORTEST_PAUSE), LONGEST_PAUSE);
}

/* Leaves out the transaction's query, which may hold anything. */
static weir_status describe_blocker(struct postgres_reader *postgres, const struct holder *holder,
                                    weir_error *error)
{
    PGresult *result;
    weir_status status = session_query(
        &postgres->session, &result, error,
        "SELECT concat(coalesce('the transaction of backend ' || l.pid,"
        "  'prepared transaction ' || quote_literal(gid)), ' (', concat_ws(', ',"
        "  'user ' || coalesce(usename, owner), 'application ' || nullif(application_name, ''),"
        "  'open since ' || date_trunc('second', coalesce(xact_start, prepared))), ')')"
        " FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid"
        " LEFT JOIN pg_prepared_xacts p ON l.pid IS NULL AND p.transaction = l.transactionid"
        " WHERE virtualtransaction = '%s' ORDER BY gid LIMIT 1",
        holder->name + (holder->name[0] == PREPARED_MARK));
    if (status == WEIR_OK) {
        postgres->blocker.holder = *holder;
        snprintf(postgres->blocker.text, sizeof postgres->blocker.text, "%s",
                 PQntuples(result) > 0 ? result_text(result, 0).data : "");
    }
    PQclear(result);
    return status;
}

static weir_status name_blocker(struct postgres_reader *postgres, struct fetch *fetch,
                                weir_duration patience)
{
    const struct holder *holder = fence_blocker(&postgres->fence);
    if (!holder || clock_now() - holder->since < patience) {
        return WEIR_OK;
    }
    weir_status status = WEIR_OK;
    if (strcmp(holder->name, postgres->blocker.holder.name) != 0) {
        status = describe_blocker(postgres, holder, &fetch->job.error);
    }
    if (status != WEIR_OK || !postgres->blocker.text[0]) {
        return status;
    }
    fetch->blocker = arena_copy(&fetch->parcel.arena, bytes_of(postgres->blocker.text)).data;
    return fetch->blocker ? WEIR_OK : error_no_memory(&fetch->job.error);
}

weir_status hole_face(struct postgres_reader *postgres, struct fetch *fetch)
{
    weir_error *error = &fetch->job.error;
    bool first = !postgres->has_read && fetch->parcel.count == 0;
    weir_status status = look_at_hole(postgres, error);
    weir_time deadline = first ? clock_now() + FIRST_WAIT : 0;
    while (status == WEIR_OK && postgres->hole.open && clock_now() < deadline) {
        weir_duration pause = next_look(postgres) - clock_now();
        nanosleep(&(struct timespec){.tv_nsec = MAX(pause, 0)}, NULL);
        status = look_at_hole(postgres, error);
    }
    if (status == WEIR_OK && postgres->hole.open) {
        status = name_blocker(postgres, fetch, first ? FIRST_WAIT : BLOCKS_AFTER);
    }
    return status;
}

enum watched hole_watch(struct reader *reader, int summons, bool eager)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    struct session *session = &postgres->session;
    bool at_hole = eager && postgres->hole.open;
    weir_time look_at = at_hole ? next_look(postgres) : NEVER;
    while (session->connection) {
        if (session_notified(session) && eager && !at_hole) {
            return WATCH_NEWS;
        }
        if (clock_now() >= look_at) {
            weir_error error; /* the next read meets it again, and reports it */
            if (look_at_hole(postgres, &error) != WEIR_OK || !postgres->hole.open) {
                return WATCH_NEWS;
            }
            look_at = next_look(postgres);
        } else if (!session_wait(session, summons, look_at)) {
            return WATCH_SUMMONED;
        }
    }
    return WATCH_DISCONNECTED;
}

#endif
