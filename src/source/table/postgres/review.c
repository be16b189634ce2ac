/* Notices when a position no longer means what it did. Purging and updating rows, and a dump and
 * restore, are ordinary, and raise no alarm. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include <stdio.h>

#include "base/error.h"
#include "io/clock.h"

#define FACTS_PERIOD WEIR_SECONDS(1)

struct comparison {
    struct postgres_reader *postgres;
    uint64_t body_hash;
    bool differs, cleared; /* of some row with the id */
    bool matches;          /* of another, perhaps */
    bool failed;
};

static void compare_row(const PGresult *result, void *user)
{
    struct comparison *comparison = user;
    struct postgres_reader *postgres = comparison->postgres;
    struct decoded decoded;
    if (rows_decode(&decoded, result, &postgres->layout, RAW_NONE)) {
        uint64_t body_hash = reader_body_hash(&postgres->reader, &decoded.row);
        comparison->matches |= body_hash == comparison->body_hash;
        comparison->differs |= body_hash != 0 && body_hash != comparison->body_hash;
        comparison->cleared |= decoded.row.size == 0;
    } else {
        comparison->failed = true;
    }
    decoded_free(&decoded);
}

static weir_status check_row(struct postgres_reader *postgres, const struct position *position,
                             weir_error *error)
{
    static const char evidence[] = "since then the database has crashed or been restored, or its "
                                   "sequence has changed, and the row with that id is different";
    struct comparison comparison = {.postgres = postgres,
                                    .body_hash = position->detail[DETAIL_BODY_HASH]};
    weir_status status =
        session_stream(&postgres->session, compare_row, &comparison, error, SELECT_ROWS,
                       postgres->select[RAW_NONE].data, "=", position->at, (uint64_t)1);
    if (status != WEIR_OK && !postgres->session.unconvertible) {
        return status;
    }
    if (comparison.failed) {
        return error_no_memory(error);
    }
    if (comparison.matches) {
        postgres->verified = *position;
    }
    if (comparison.matches || !comparison.differs) {
        return WEIR_OK;
    }
    /* A body is seldom updated, but to clear it. The rest of a row, such as a sent_at, often is. */
    if (postgres->layout.whole_row || comparison.cleared) {
        reader_warn_of_reuse(&postgres->reader, position->at, evidence);
        return WEIR_OK;
    }
    return reader_ids_reused(&postgres->reader, position->at, evidence, error);
}

bool review_is_foreign(const struct postgres_reader *postgres, const struct position *position)
{
    uint64_t lineage = position->detail[DETAIL_LINEAGE];
    uint64_t instance = position->detail[DETAIL_INSTANCE];
    return (lineage && lineage != postgres->reader.lineage) ||
           (instance && instance != postgres->reader.instance);
}

/* What the table and its sequence hold now. */
struct extent {
    int64_t bottom;  /* of an unlogged table that has rows; else INT64_MAX */
    int64_t top;     /* INT64_MIN if it is empty */
    int64_t last_id; /* INT64_MAX if that is secret */
};

static weir_status check_sequence(struct table_reader *reader, int64_t at,
                                  const struct extent *extent, weir_error *error)
{
    if (extent->last_id >= at) {
        return WEIR_OK;
    }
    char evidence[80];
    if (extent->top < at) {
        snprintf(evidence, sizeof evidence, "its sequence has gone back to %" PRId64,
                 extent->last_id);
        return reader_ids_reused(reader, at, evidence, error);
    }
    /* The writers chose the ids up to here, and may go on doing so. */
    snprintf(evidence, sizeof evidence, "its sequence is only at %" PRId64, extent->last_id);
    reader_warn_of_reuse(reader, at, evidence);
    return WEIR_OK;
}

static weir_status judge_position(struct postgres_reader *postgres, const struct position *position,
                                  const struct extent *extent, weir_error *error)
{
    struct table_reader *reader = &postgres->reader;
    if (!position->detail[DETAIL_LINEAGE]) {
        return WEIR_OK;
    }
    weir_status status = check_sequence(reader, position->at, extent, error);
    if (status != WEIR_OK || !review_is_foreign(postgres, position) ||
        memcmp(position, &postgres->verified, sizeof *position) == 0) {
        return status;
    }
    bool only_crashed = position->detail[DETAIL_LINEAGE] == reader->lineage;
    if (only_crashed && extent->bottom <= position->at) {
        return reader_ids_reused(
            reader, position->at,
            "it is UNLOGGED, a crash has emptied it, and its ids have begun again", error);
    }
    if (extent->top >= position->at) {
        return position->detail[DETAIL_BODY_HASH] ? check_row(postgres, position, error) : WEIR_OK;
    }
    if (extent->top > INT64_MIN && extent->last_id == INT64_MAX) {
        reader_warn_of_reuse(reader, position->at, "it now holds only lower ids");
    }
    return WEIR_OK;
}

static weir_status measure(struct postgres_reader *postgres, struct extent *extent,
                           weir_error *error)
{
    const struct layout *layout = &postgres->layout;
    const char *condition = layout->same_origin;
    if (clock_now() >= postgres->facts_due_at) {
        condition = layout->unchanged;
    }
    PGresult *result;
    weir_status status = session_query(
        &postgres->session, &result, error,
        "SELECT (SELECT min(%s) FROM %s t WHERE %s), (SELECT max(%s) FROM %s t), %s WHERE %s",
        layout->id, layout->table, layout->unlogged ? "true" : "false", layout->id, layout->table,
        layout->last_id, condition);
    if (status == WEIR_OK && PQntuples(result) == 0) {
        status = layout_outdated(&postgres->session, error);
    }
    if (status == WEIR_OK && condition == layout->unchanged) {
        postgres->facts_due_at = clock_now() + FACTS_PERIOD;
    }
    *extent = (struct extent){.bottom = result_integer(result, 0, INT64_MAX),
                              .top = result_integer(result, 1, INT64_MIN),
                              .last_id = result_integer(result, 2, INT64_MAX)};
    PQclear(result);
    return status;
}

/* A store in this database has gone back along with the rows. It ends the claims from before, at
 * their next renewal, and the segments then start again from what it has. */
static bool store_will_rewind(const struct postgres_reader *postgres)
{
    const struct table_options *options = postgres->reader.options;
    if (!options->holds_store || postgres->layout.unlogged || postgres->recovered_at == 0) {
        return false;
    }
    return (clock_now() - postgres->recovered_at) / 2 < options->settings->claim_timeout;
}

/* New rows can hide the evidence against a position, so a refutation is kept. */
static weir_status judge_for_good(struct postgres_reader *postgres, const struct position *position,
                                  const struct extent *extent, weir_error *error)
{
    bool foreign = review_is_foreign(postgres, position);
    if (!foreign || postgres->refutation.status == WEIR_OK || position->at < postgres->refuted_at) {
        weir_status status = judge_position(postgres, position, extent, error);
        if (status != WEIR_INVALID || !foreign) {
            return status;
        }
        postgres->refuted_at = position->at;
        postgres->refutation = *error;
    }
    if (store_will_rewind(postgres)) {
        return error_set(error, WEIR_IO,
                         "table %s has lost rows up to id %" PRId64 " in a crash or a failover: "
                         "going back to the stored position",
                         postgres->session.table, position->at);
    }
    return error_copy(error, &postgres->refutation);
}

weir_status review_position(struct postgres_reader *postgres, const struct position *position,
                            int64_t *top, weir_error *error)
{
    const struct position *furthest = &postgres->reader.furthest;
    struct extent extent;
    weir_status status = measure(postgres, &extent, error);
    *top = extent.top;
    /* This fetch may carry a segment that is further ahead past its position. */
    if (status == WEIR_OK && !postgres->reader.options->holds_store &&
        furthest->at > position->at) {
        status = judge_for_good(postgres, furthest, &extent, error);
    }
    if (status == WEIR_OK) {
        status = judge_position(postgres, &postgres->reader.marked, &extent, error);
    }
    if (status == WEIR_OK) {
        postgres->reader.marked = (struct position){0};
        status = judge_for_good(postgres, position, &extent, error);
    }
    return status;
}

#endif
