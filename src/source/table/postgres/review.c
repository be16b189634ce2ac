/* Notices when a position no longer means what it did. Purging and updating rows, and a dump and
 * restore, are ordinary, and raise no alarm. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include <stdio.h>

#include "base/error.h"
#include "io/clock.h"

#define REVIEW_PERIOD WEIR_SECONDS(3)

/* For a position from before a restore, a failover or a restart of the sequence. */
static weir_status compare_row(struct postgres_reader *postgres, const struct position *position,
                               weir_error *error)
{
    static const char evidence[] = "since then the database was restored or its sequence changed, "
                                   "and the row with that id is different";
    PGresult *result;
    weir_status status = session_query(&postgres->session, &result, error, SELECT_ROWS,
                                       postgres->select.data, "=", position->at, (uint64_t)1);
    struct decoded decoded = {0};
    if (status == WEIR_OK && PQntuples(result) > 0) {
        bool whole = rows_decode(&decoded, result, &postgres->layout);
        uint64_t print = whole ? reader_print(&postgres->reader, &decoded.row) : 0;
        if (!whole) {
            status = error_no_memory(error);
        } else if (print && print != position->detail[DETAIL_PRINT]) {
            /* A body is seldom updated; the rest of a row, such as a sent_at, often is. */
            if (postgres->layout.whole_row) {
                reader_suspect(&postgres->reader, position->at, evidence);
            } else {
                status = reader_reissued(&postgres->reader, position->at, evidence, error);
            }
        }
    }
    decoded_free(&decoded);
    PQclear(result);
    return status;
}

static bool is_foreign(const struct postgres_reader *postgres, const struct position *position)
{
    uint64_t lineage = position->detail[DETAIL_LINEAGE];
    return lineage && lineage != postgres->layout.lineage;
}

static weir_status judge_position(struct postgres_reader *postgres, const struct position *position,
                                  int64_t top, int64_t last_id, weir_error *error)
{
    if (!position->detail[DETAIL_LINEAGE]) {
        return WEIR_OK;
    }
    if (top < position->at && last_id < position->at) {
        char evidence[80];
        snprintf(evidence, sizeof evidence, "its sequence has gone back to %" PRId64, last_id);
        return reader_reissued(&postgres->reader, position->at, evidence, error);
    }
    if (!is_foreign(postgres, position)) {
        return WEIR_OK;
    }
    if (top >= position->at) {
        return position->detail[DETAIL_PRINT] ? compare_row(postgres, position, error) : WEIR_OK;
    }
    if (top > INT64_MIN && last_id == INT64_MAX) {
        reader_suspect(&postgres->reader, position->at, "it now holds only lower ids");
    }
    return WEIR_OK;
}

/* A table that has changed is inspected again, on a new connection. */
static weir_status review(struct postgres_reader *postgres, const struct position *position,
                          weir_error *error)
{
    const struct layout *layout = &postgres->layout;
    for (int tries = 0; tries < 2; tries++) {
        PGresult *result = NULL;
        weir_status status = postgres_attach(postgres, error);
        if (status == WEIR_OK) {
            status = session_query(&postgres->session, &result, error,
                                   "SELECT (SELECT max(%s) FROM %s t), %s WHERE %s", layout->id,
                                   layout->table, layout->last_id, layout->unchanged);
        }
        bool unchanged = status == WEIR_OK && PQntuples(result) > 0;
        if (unchanged) {
            status = judge_position(postgres, position, result_integer(result, 0, INT64_MIN),
                                    result_integer(result, 1, INT64_MAX), error);
        }
        PQclear(result);
        if (unchanged && status == WEIR_OK) {
            postgres->review_at = clock_now() + REVIEW_PERIOD;
            postgres->reviewed = *position;
        }
        /* A sequence that was dropped or renamed is not found. */
        if (unchanged || (status != WEIR_OK && status != WEIR_NOT_FOUND) ||
            (status != WEIR_OK && tries > 0)) {
            return status;
        }
        session_disconnect(&postgres->session);
    }
    return error_set(error, WEIR_IO, "table %s is being altered", postgres->session.table);
}

weir_status review_position(struct postgres_reader *postgres, const struct position *position,
                            weir_error *error)
{
    bool due = !postgres->session.connection || clock_now() >= postgres->review_at ||
               (is_foreign(postgres, position) && position->at != postgres->reviewed.at);
    return due ? review(postgres, position, error) : WEIR_OK;
}

#endif
