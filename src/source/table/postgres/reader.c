/* Reads a table of PostgreSQL, where rows commit out of the order of their ids. Each fetch first
 * reviews what the fence and the position assume, and then scans. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"

/* Writes the queries for rows, and tries one, which shows a missing privilege. */
static weir_status prepare_selects(struct postgres_reader *postgres, weir_error *error)
{
    for (enum raw_text raw = RAW_NONE; raw < RAW_COUNT; raw++) {
        if (!rows_write_select(&postgres->select[raw], &postgres->layout, postgres->reader.options,
                               raw)) {
            return error_no_memory(error);
        }
    }
    PGresult *none;
    weir_status status =
        session_query(&postgres->session, &none, error, SELECT_ROWS,
                      postgres->select[RAW_NONE].data, ">", (int64_t)0, (uint64_t)0);
    PQclear(none);
    return status;
}

static void warn_of_hazard(const struct table_options *options, enum hazard hazard)
{
    const struct logger *logger = &options->settings->logger;
    const char *table = table_settings(options->settings)->table;
    if (hazard == HAZARD_NO_INDEX) {
        log_warning(logger,
                    "table %s has no index on column \"%s\", so each fetch reads all of it: "
                    "create one",
                    table, options->id.typed);
    } else if (hazard == HAZARD_ROW_SECURITY) {
        log_warning(logger,
                    "table %s has row-level security, and the rows that it hides from this role "
                    "are skipped for good: give the role a policy that shows them, or BYPASSRLS",
                    table);
    } else {
        log_warning(logger,
                    "a partition or an heir of table %s does not draw its \"%s\" from the table's "
                    "sequence, so rows that are inserted straight into it may be skipped",
                    table, options->id.typed);
    }
}

static void adopt_layout(struct postgres_reader *postgres)
{
    struct table_reader *reader = &postgres->reader;
    const struct layout *layout = &postgres->layout;
    if (reader->lineage && reader->instance != layout->instance) {
        postgres->recovered_at = clock_now();
    }
    reader->lineage = layout->lineage;
    reader->instance = layout->instance;
    for (enum hazard hazard = 0; hazard < HAZARD_COUNT; hazard++) {
        if (layout->hazards[hazard] && !postgres->warned_of[hazard]) {
            warn_of_hazard(reader->options, hazard);
        }
        postgres->warned_of[hazard] = layout->hazards[hazard];
    }
}

/* Connects and inspects the table, unless there is a connection. */
static weir_status postgres_attach(struct postgres_reader *postgres, weir_error *error)
{
    struct table_options *options = postgres->reader.options;
    if (postgres->session.connection) {
        return WEIR_OK;
    }
    fence_reset(&postgres->fence);
    postgres->hole.open = false;
    postgres->facts_due_at = 0;
    postgres->verified = (struct position){0};
    postgres->blocker.holder.name[0] = '\0';
    weir_status status = session_connect(&postgres->session, options->settings->source, error);
    if (status == WEIR_OK) {
        status = layout_inspect(&postgres->layout, &postgres->session, options, error);
    }
    if (status == WEIR_OK) {
        status = prepare_selects(postgres, error);
    }
    if (status == WEIR_OK) {
        status = layout_listen(&postgres->layout, &postgres->session, options, error);
    }
    if (status != WEIR_OK) {
        session_disconnect(&postgres->session);
        return status;
    }
    adopt_layout(postgres);
    return WEIR_OK;
}

static weir_status read_rows(struct postgres_reader *postgres, struct fetch *fetch)
{
    const struct position *after = &fetch->after;
    int64_t top = INT64_MIN;
    weir_status status = postgres_attach(postgres, &fetch->job.error);
    if (status == WEIR_OK) {
        status = review_position(postgres, after, &top, &fetch->job.error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    if (!review_is_foreign(postgres, after)) {
        /* Whoever read up to the position left no hole behind it that could still be filled. */
        postgres->fence.proven = MAX(postgres->fence.proven, after->at);
    }
    if (top <= after->at) {
        postgres->hole.open = false;
        return WEIR_OK;
    }
    return scan_rows(postgres, fetch);
}

static enum outcome postgres_read(struct table_reader *reader, struct fetch *fetch)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    weir_status status = read_rows(postgres, fetch);
    /* A query that was written for the table or the server as it was may fail in any way. */
    if (status == WEIR_CLOSED || (status != WEIR_OK && !layout_may_pass(status))) {
        session_disconnect(&postgres->session);
        arena_free(&fetch->batch.arena);
        fetch->batch = (struct message_batch){0};
        fetch->blocker = NULL;
        status = read_rows(postgres, fetch);
    }
    if (status != WEIR_OK) {
        return layout_may_pass(status) ? OUTCOME_AGAIN : OUTCOME_FATAL;
    }
    const weir_message *last = fetch->batch.last;
    if (last && last->position.at >= reader->furthest.at) {
        reader->furthest = last->position;
    }
    return OUTCOME_DONE;
}

static weir_status postgres_measure(struct table_reader *reader, struct bounds *bounds,
                                    weir_error *error)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    const struct layout *layout = &postgres->layout;
    PGresult *result = NULL;
    weir_status status = postgres_attach(postgres, error);
    if (status == WEIR_OK) {
        status =
            session_query(&postgres->session, &result, error, "SELECT min(%s), max(%s) FROM %s t",
                          layout->id, layout->id, layout->table);
    }
    if (status == WEIR_OK) {
        int64_t lowest = MIN(result_integer(result, 0, INT64_MAX), layout->first_id);
        bounds->start = reader_start(lowest);
        bounds->end = bounds->start;
        if (result_text(result, 1).data) {
            bounds->end = reader_position(reader, result_integer(result, 1, 0), 0);
        }
    }
    PQclear(result);
    return status;
}

/* With no index, a look at the first rows would read them all. */
static weir_status postgres_sample(struct table_reader *reader, int64_t after,
                                   struct row_sample *sample, weir_error *error)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    const struct layout *layout = &postgres->layout;
    weir_status status = postgres_attach(postgres, error);
    if (status != WEIR_OK) {
        return status;
    }
    if (layout->hazards[HAZARD_NO_INDEX]) {
        return error_set(error, WEIR_UNSUPPORTED, "table %s has no index on its ids",
                         postgres->session.table);
    }
    PGresult *result;
    status = session_query(
        &postgres->session, &result, error,
        "SELECT r.*, (SELECT max(%s) FROM %s t), (SELECT (extract(epoch FROM %s) * 1000)::int8"
        "  FROM %s t WHERE %s = r.first AND isfinite(%s) LIMIT 1)"
        " FROM (SELECT count(*), min(id) AS first, max(id) FROM (SELECT %s AS id FROM %s t"
        "  WHERE %s > %" PRId64 " ORDER BY 1 LIMIT %d) AS ids) AS r",
        layout->id, layout->table, layout->inserted_at, layout->table, layout->id,
        layout->inserted_at, layout->id, layout->table, layout->id, after, MAX_COUNTED_ROWS);
    if (status == WEIR_OK) {
        *sample = (struct row_sample){.count = result_integer(result, 0, 0),
                                      .first = result_integer(result, 1, 0),
                                      .last = result_integer(result, 2, 0),
                                      .top = result_integer(result, 3, 0),
                                      .inserted_at = result_integer(result, 4, 0)};
    }
    PQclear(result);
    return status;
}

static weir_status postgres_find_blocker(struct table_reader *reader, int64_t after,
                                         struct arena *arena, const char **blocker,
                                         weir_error *error)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    weir_status status = postgres_attach(postgres, error);
    if (status != WEIR_OK) {
        return status;
    }
    return hole_find_blocker(postgres, after, arena, blocker, error);
}

static void postgres_close(struct table_reader *reader)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    session_disconnect(&postgres->session);
    buffer_free(&postgres->session.text);
    for (enum raw_text raw = RAW_NONE; raw < RAW_COUNT; raw++) {
        buffer_free(&postgres->select[raw]);
    }
    arena_free(&postgres->layout.arena);
    fence_reset(&postgres->fence);
    free(postgres);
}

weir_status postgres_reader_open(struct table_reader **reader, struct table_options *options,
                                 const atomic_bool *closed, weir_error *error)
{
    static const struct table_reader_ops ops = {.read = postgres_read,
                                                .measure = postgres_measure,
                                                .sample = postgres_sample,
                                                .find_blocker = postgres_find_blocker,
                                                .watch = hole_watch,
                                                .close = postgres_close};
    const struct settings *settings = options->settings;
    struct postgres_reader *postgres = malloc(sizeof *postgres);
    if (!postgres) {
        return error_no_memory(error);
    }
    *postgres = (struct postgres_reader){.reader = {.ops = &ops, .options = options},
                                         .session = {.timeout = SESSION_TIMEOUT,
                                                     .closed = closed,
                                                     .table = table_settings(settings)->table}};
    weir_status status = postgres_attach(postgres, error);
    if (status != WEIR_OK) {
        postgres_close(&postgres->reader);
        return status;
    }
    *reader = &postgres->reader;
    return WEIR_OK;
}

#endif
