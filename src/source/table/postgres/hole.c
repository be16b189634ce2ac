/* Waiting: at a hole for the fence to judge it, and at the end for a notification. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include <stdio.h>

#include "base/error.h"
#include "io/clock.h"

#define MIN_PAUSE WEIR_MILLIS(4) /* between looks at a hole */
#define MAX_PAUSE WEIR_MILLIS(250)
#define NAME_BLOCKER_AFTER WEIR_SECONDS(1) /* a reader names a transaction that lasts this long */
#define STATUS_WAIT WEIR_MILLIS(250)       /* and `weir status` one that lasts through it */
#define STATUS_LOOKAHEAD 100000            /* rows in which it looks for a hole */

/* One statement will do for the fence's look: its snapshot is older than its list of locks. */
static weir_status look_at_hole(struct postgres_reader *postgres, weir_error *error)
{
    const struct layout *layout = &postgres->layout;
    PGresult *result;
    weir_status status = session_query(
        &postgres->session, &result, error,
        "SELECT (SELECT min(%s) FROM %s t WHERE %s > %" PRId64 "), (SELECT max(%s) FROM %s t),"
        " (SELECT string_agg(CASE WHEN pid IS NULL THEN '%c' ELSE '' END || virtualtransaction,"
        "  ' ')"
        "  FROM pg_locks WHERE relation = %" PRId64
        "::oid AND mode = 'RowExclusiveLock' AND granted"
        "  AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"
        " WHERE %s",
        layout->id, layout->table, layout->id, postgres->hole.after, layout->id, layout->table,
        PREPARED_MARK, layout->sequence, layout->same_origin);
    if (status == WEIR_OK && PQntuples(result) == 0) {
        status = layout_outdated(&postgres->session, error);
    }
    if (status == WEIR_OK && !fence_look(&postgres->fence, result_integer(result, 1, INT64_MIN),
                                         result_text(result, 2), clock_now())) {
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
    return now + MIN(MAX((now - postgres->hole.since) / 4, MIN_PAUSE), MAX_PAUSE);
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
        holder->name[0] == PREPARED_MARK ? holder->name + 1 : holder->name);
    if (status == WEIR_OK) {
        postgres->blocker.holder = *holder;
        snprintf(postgres->blocker.text, sizeof postgres->blocker.text, "%s",
                 PQntuples(result) > 0 ? result_text(result, 0).data : "");
    }
    PQclear(result);
    return status;
}

/* Names nobody if the holder has just gone. */
static weir_status name_blocker(struct postgres_reader *postgres, const struct holder *holder,
                                struct arena *arena, const char **blocker, weir_error *error)
{
    weir_status status = WEIR_OK;
    if (strcmp(holder->name, postgres->blocker.holder.name) != 0) {
        status = describe_blocker(postgres, holder, error);
    }
    if (status != WEIR_OK || !postgres->blocker.text[0]) {
        return status;
    }
    *blocker = arena_copy(arena, bytes_of(postgres->blocker.text)).data;
    return *blocker ? WEIR_OK : error_no_memory(error);
}

weir_status hole_try_to_pass(struct postgres_reader *postgres, struct fetch *fetch)
{
    weir_status status = look_at_hole(postgres, &fetch->job.error);
    const struct holder *holder = fence_blocker(&postgres->fence);
    if (status != WEIR_OK || !postgres->hole.open || !holder ||
        clock_now() - holder->since < NAME_BLOCKER_AFTER) {
        return status;
    }
    return name_blocker(postgres, holder, &fetch->batch.arena, &fetch->blocker, &fetch->job.error);
}

/* Leaves *holder NULL unless someone keeps the fence from the rows that are visible now. */
static weir_status await_holders(struct postgres_reader *postgres, const struct holder **holder,
                                 weir_error *error)
{
    struct fence *fence = &postgres->fence;
    weir_time deadline = clock_now() + STATUS_WAIT;
    weir_status status = look_at_hole(postgres, error);
    for (int64_t top = fence->top; status == WEIR_OK && fence->proven < top;) {
        if (clock_now() >= deadline) {
            *holder = fence_blocker(fence);
            break;
        }
        nanosleep(&(struct timespec){.tv_nsec = STATUS_WAIT / 16}, NULL);
        status = look_at_hole(postgres, error);
    }
    postgres->hole.open = false;
    return status;
}

weir_status hole_find_blocker(struct postgres_reader *postgres, int64_t after, struct arena *arena,
                              const char **blocker, weir_error *error)
{
    const struct layout *layout = &postgres->layout;
    const struct holder *holder = NULL;
    PGresult *result = NULL;
    postgres->hole.after = after;
    weir_status status = await_holders(postgres, &holder, error);
    if (holder) {
        status =
            session_query(&postgres->session, &result, error,
                          "SELECT max(id) - count(*) > %" PRId64 " FROM (SELECT %s AS id"
                          " FROM %s t WHERE %s > %" PRId64 " ORDER BY 1 LIMIT %d) AS r",
                          after, layout->id, layout->table, layout->id, after, STATUS_LOOKAHEAD);
    }
    if (holder && status == WEIR_OK && result_is_true(result, 0)) {
        status = name_blocker(postgres, holder, arena, blocker, error);
    }
    PQclear(result);
    return status;
}

enum watch_result hole_watch(struct table_reader *reader, int interrupt, bool eager)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    struct postgres_session *session = &postgres->session;
    bool at_hole = eager && postgres->hole.open;
    weir_time look_at = at_hole ? next_look(postgres) : NEVER;
    while (session->connection) {
        if (session_notified(session) && eager && !at_hole) {
            return WATCH_READABLE;
        }
        if (clock_now() >= look_at) {
            weir_error error; /* the next read meets it again, and reports it */
            if (look_at_hole(postgres, &error) != WEIR_OK || !postgres->hole.open) {
                return WATCH_READABLE;
            }
            look_at = next_look(postgres);
        } else if (!session_wait(session, interrupt, look_at)) {
            return WATCH_INTERRUPTED;
        }
    }
    return WATCH_DISCONNECTED;
}

#endif
