/* Reads a table of PostgreSQL, where rows commit out of the order of their ids. A row that directly
 * follows the last is safe to take. At a hole the reader waits until the fence has judged it. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include <stdlib.h>

#include "base/error.h"
#include "io/clock.h"

#define FIRST_LIMIT 16 /* rows to ask for while their size is unknown */

/* NOTIFY folds an unquoted name and pg_notify does not, so both spellings are heard. */
static weir_status try_and_listen(struct postgres_reader *postgres, weir_error *error)
{
    const struct name *given = &postgres->reader.options->channel;
    const char *channels[] = {given->typed ? given->typed : postgres->layout.channel,
                              given->folded};
    struct buffer listen = {0};
    for (size_t i = 0; i < COUNT_OF(channels) && channels[i]; i++) {
        buffer_add_text(&listen, ";LISTEN ");
        sql_quote(&listen, bytes_of(channels[i]));
    }
    PGresult *none = NULL;
    weir_status status = listen.failed ? error_no_memory(error)
                                       : session_query(&postgres->session, &none, error,
                                                       SELECT_ROWS "%s", postgres->select.data, ">",
                                                       (int64_t)0, (uint64_t)0, listen.data);
    PQclear(none);
    buffer_free(&listen);
    return status;
}

weir_status postgres_attach(struct postgres_reader *postgres, weir_error *error)
{
    const struct table_options *options = postgres->reader.options;
    if (postgres->session.connection) {
        return WEIR_OK;
    }
    fence_reset(&postgres->fence);
    postgres->hole.open = false;
    postgres->review_at = 0;
    postgres->blocker.holder.name[0] = '\0';
    weir_status status =
        postgres_connect(&postgres->session.connection, options->settings->source, error);
    if (status == WEIR_OK) {
        status = layout_inspect(&postgres->layout, &postgres->session, options, error);
    }
    if (status == WEIR_OK) {
        status = rows_write_select(&postgres->select, &postgres->layout, options)
                     ? try_and_listen(postgres, error)
                     : error_no_memory(error);
    }
    if (status != WEIR_OK) {
        session_disconnect(&postgres->session);
    }
    return status;
}

struct scan {
    struct postgres_reader *postgres;
    struct fetch *fetch;
    int64_t at;
    size_t bytes;
    uint64_t rows, row_bytes; /* that the last query brought, taken or not */
    bool stopped, failed;
};

static bool is_full(const struct scan *scan)
{
    return scan->fetch->parcel.count >= scan->fetch->most || scan->bytes > scan->fetch->most_bytes;
}

static void take_row(const PGresult *result, void *user)
{
    struct scan *scan = user;
    struct postgres_reader *postgres = scan->postgres;
    scan->rows++;
    scan->row_bytes += rows_weight(result);
    if (scan->stopped || scan->failed || is_full(scan)) {
        return;
    }
    struct decoded decoded;
    if (!rows_decode(&decoded, result, &postgres->layout)) {
        scan->failed = true;
    } else if (!fence_allows(&postgres->fence, scan->at, decoded.row.id)) {
        postgres->hole = (struct hole){true, scan->at, clock_now()};
        scan->stopped = true;
    } else {
        scan->failed = !reader_add(&postgres->reader, &decoded.row, postgres->layout.lineage,
                                   scan->fetch, &scan->bytes);
        scan->at = decoded.row.id;
    }
    decoded_free(&decoded);
}

/* Rows that do not fit are read and dropped, so ask for about as many as will. */
static uint64_t choose_limit(const struct scan *scan)
{
    uint64_t size = scan->postgres->row_size;
    uint64_t fitting = size ? (scan->fetch->most_bytes - scan->bytes) / size + 1 : FIRST_LIMIT;
    return MIN(scan->fetch->most - scan->fetch->parcel.count, MAX(fitting, 1));
}

static weir_status scan_rows(struct postgres_reader *postgres, struct fetch *fetch)
{
    struct scan scan = {.postgres = postgres, .fetch = fetch, .at = fetch->after.at};
    struct hole *hole = &postgres->hole;
    weir_status status = WEIR_OK;
    for (bool more = true; status == WEIR_OK && more && !is_full(&scan);) {
        if (hole->open && hole->after == scan.at) {
            status = hole_face(postgres, fetch);
            if (status != WEIR_OK || hole->open) {
                break;
            }
        }
        uint64_t limit = choose_limit(&scan);
        scan.rows = scan.row_bytes = 0;
        scan.stopped = false;
        status = session_stream(&postgres->session, take_row, &scan, &fetch->job.error, SELECT_ROWS,
                                postgres->select.data, ">", scan.at, limit);
        if (status == WEIR_OK && scan.failed) {
            status = error_no_memory(&fetch->job.error);
        }
        if (scan.rows > 0) {
            postgres->row_size = scan.row_bytes / scan.rows + 1;
        }
        hole->open &= hole->after >= scan.at;
        more = scan.stopped || scan.rows == limit;
    }
    return status;
}

static enum outcome postgres_read(struct reader *reader, struct fetch *fetch)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    const struct position *after = &fetch->after;
    weir_status status = review_position(postgres, after, &fetch->job.error);
    if (status == WEIR_OK) {
        /* Whoever read up to the position left no hole behind it that could still be filled. */
        postgres->fence.proven = MAX(postgres->fence.proven, after->at);
        status = scan_rows(postgres, fetch);
    }
    /* In a failover the address may lead to a standby for a while. */
    bool passing = status == WEIR_IO || status == WEIR_NO_MEMORY || status == WEIR_UNSUPPORTED;
    return status == WEIR_OK ? OUTCOME_DONE : passing ? OUTCOME_AGAIN : OUTCOME_FATAL;
}

static weir_status postgres_measure(struct reader *reader, struct bounds *bounds, weir_error *error)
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
        bounds->start.at = MIN(lowest - (lowest > INT64_MIN), 0);
        bounds->end.at = result_integer(result, 1, bounds->start.at);
        bounds->end.detail[DETAIL_LINEAGE] = result_text(result, 1).data ? layout->lineage : 0;
    }
    PQclear(result);
    return status;
}

static void postgres_close(struct reader *reader)
{
    struct postgres_reader *postgres = CONTAINER_OF(reader, struct postgres_reader, reader);
    session_disconnect(&postgres->session);
    buffer_free(&postgres->session.text);
    buffer_free(&postgres->select);
    arena_free(&postgres->layout.arena);
    fence_reset(&postgres->fence);
    free(postgres);
}

weir_status postgres_reader_open(struct reader **reader, const struct table_options *options,
                                 int closing, weir_error *error)
{
    static const struct reader_ops ops = {.read = postgres_read,
                                          .measure = postgres_measure,
                                          .find_blocker = hole_find_blocker,
                                          .watch = hole_watch,
                                          .close = postgres_close};
    const struct settings *settings = options->settings;
    struct postgres_reader *postgres = malloc(sizeof *postgres);
    if (!postgres) {
        return error_no_memory(error);
    }
    *postgres = (struct postgres_reader){.reader = {.ops = &ops, .options = options},
                                         .session = {.closing = closing, .table = settings->table}};
    weir_status status = postgres_attach(postgres, error);
    if (status != WEIR_OK) {
        postgres_close(&postgres->reader);
        return status;
    }
    if (!postgres->layout.indexed) {
        log_warning(&settings->logger,
                    "table %s has no index on column \"%s\", so each fetch reads all of it: "
                    "create one",
                    settings->table, options->id.typed);
    }
    *reader = &postgres->reader;
    return WEIR_OK;
}

#endif
