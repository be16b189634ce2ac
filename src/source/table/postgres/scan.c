/* Takes rows in the order of their ids. A row that directly follows the last is safe to take. At a
 * hole the scan waits until the fence has judged it. Rows that share an id come in one fetch, since
 * a position cannot lie between them. */
#include "source/table/postgres/reader.h"

#if WEIR_WITH_POSTGRES

#include "base/error.h"
#include "io/clock.h"

#define FIRST_LIMIT 16 /* rows to ask for while their size is unknown */
#define MAX_ROWS_OF_AN_ID 10000

struct scan {
    struct postgres_reader *postgres;
    struct fetch *fetch;
    int64_t at;
    size_t bytes;
    weir_status status;
    bool one_by_one; /* some row close ahead has text with no UTF-8 form */

    /* Of the last query. */
    enum raw_text raw;
    uint64_t rows, row_bytes; /* taken or not */
    bool stopped;             /* before an id that it did not take */

    /* How things stood before the rows of the last id. */
    struct {
        weir_message *last;
        uint32_t count;
        int64_t at;
        size_t bytes;
    } mark;
};

static bool is_full(const struct scan *scan)
{
    return scan->fetch->batch.count >= scan->fetch->max_messages ||
           scan->bytes > scan->fetch->max_bytes;
}

static void set_mark(struct scan *scan)
{
    scan->mark.last = scan->fetch->batch.last;
    scan->mark.count = scan->fetch->batch.count;
    scan->mark.at = scan->at;
    scan->mark.bytes = scan->bytes;
}

static void return_to_mark(struct scan *scan)
{
    struct message_batch *batch = &scan->fetch->batch;
    batch->last = scan->mark.last;
    batch->count = scan->mark.count;
    if (batch->last) {
        batch->last->next = NULL;
    } else {
        batch->first = NULL;
    }
    scan->at = scan->mark.at;
    scan->bytes = scan->mark.bytes;
}

/* For one more row with the last id. */
static weir_status allow_shared_id(struct scan *scan)
{
    struct postgres_reader *postgres = scan->postgres;
    const struct settings *settings = postgres->reader.options->settings;
    if (scan->fetch->batch.count - scan->mark.count >= MAX_ROWS_OF_AN_ID ||
        scan->bytes - scan->mark.bytes > settings->max_bytes) {
        return error_set(&scan->fetch->job.error, WEIR_INVALID,
                         "table %s has more than %d rows, or more than max-bytes, with the id "
                         "%" PRId64 ": name a unique column in id-column",
                         table_settings(settings)->table, MAX_ROWS_OF_AN_ID, scan->at);
    }
    if (!postgres->warned_of_shared_ids) {
        postgres->warned_of_shared_ids = true;
        log_warning(&settings->logger,
                    "table %s has several rows with the id %" PRId64 ". Such rows must commit "
                    "together, or the later ones are skipped",
                    table_settings(settings)->table, scan->at);
    }
    return WEIR_OK;
}

static weir_status take_row(struct scan *scan, const struct row *row)
{
    struct postgres_reader *postgres = scan->postgres;
    if (row->id == scan->at) {
        weir_status status = allow_shared_id(scan);
        if (status != WEIR_OK) {
            return status;
        }
    } else if (is_full(scan)) {
        scan->stopped = true;
        return WEIR_OK;
    } else if (!fence_allows(&postgres->fence, scan->at, row->id)) {
        postgres->hole = (struct hole){.open = true, .after = scan->at, .since = clock_now()};
        scan->stopped = true;
        return WEIR_OK;
    } else {
        set_mark(scan);
    }
    scan->at = row->id;
    if (!reader_add(&postgres->reader, row, scan->fetch, &scan->bytes)) {
        return error_no_memory(&scan->fetch->job.error);
    }
    return WEIR_OK;
}

static void on_row(const PGresult *result, void *user)
{
    struct scan *scan = user;
    scan->rows++;
    scan->row_bytes += rows_weight(result);
    if (scan->stopped || scan->status != WEIR_OK) {
        return;
    }
    struct decoded decoded;
    if (rows_decode(&decoded, result, &scan->postgres->layout, scan->raw)) {
        scan->status = take_row(scan, &decoded.row);
    } else {
        scan->status = error_no_memory(&scan->fetch->job.error);
    }
    decoded_free(&decoded);
}

/* Sets *cut if the rows ended at one that the server could not convert. That row may share the id
 * before it, so that id's rows are given back. */
static weir_status query_rows(struct scan *scan, const char *comparison, int64_t id, uint64_t limit,
                              bool *cut)
{
    struct postgres_reader *postgres = scan->postgres;
    weir_error error;
    scan->rows = scan->row_bytes = 0;
    scan->stopped = false;
    set_mark(scan);
    weir_status status = session_stream(&postgres->session, on_row, scan, &error, SELECT_ROWS,
                                        postgres->select[scan->raw].data, comparison, id, limit);
    *cut = postgres->session.unconvertible && !scan->stopped;
    if (scan->status != WEIR_OK) {
        return scan->status;
    }
    if (status != WEIR_OK && (!postgres->session.unconvertible || scan->raw == RAW_ALL)) {
        return error_set(&scan->fetch->job.error, status, "%s", error.message);
    }
    if (*cut) {
        return_to_mark(scan);
    }
    if (scan->rows > 0) {
        postgres->row_size = scan->row_bytes / scan->rows + 1;
    }
    return WEIR_OK;
}

/* Rows that do not fit are read and dropped, so ask for about as many as will. */
static uint64_t choose_limit(const struct scan *scan)
{
    uint64_t size = scan->postgres->row_size;
    uint64_t fitting = size ? (scan->fetch->max_bytes - scan->bytes) / size + 1 : FIRST_LIMIT;
    return MIN(scan->fetch->max_messages - scan->fetch->batch.count, MAX(fitting, 1));
}

static weir_status read_page(struct scan *scan, bool *more)
{
    uint64_t limit = choose_limit(scan);
    scan->raw = RAW_NONE;
    weir_status status = query_rows(scan, ">", scan->at, limit, &scan->one_by_one);
    *more = scan->one_by_one || scan->stopped || scan->rows >= limit;
    return status;
}

/* Takes the next id's rows, with as little of their text raw as can be. */
static weir_status read_one_id(struct scan *scan, bool *more)
{
    const struct layout *layout = &scan->postgres->layout;
    PGresult *result;
    weir_status status =
        session_query(&scan->postgres->session, &result, &scan->fetch->job.error,
                      "SELECT min(%s) FROM %s t WHERE %s > %" PRId64 " AND %s", layout->id,
                      layout->table, layout->id, scan->at, layout->same_origin);
    bool unread = result_text(result, 0).data != NULL;
    int64_t id = result_integer(result, 0, 0);
    PQclear(result);
    scan->rows = 0;
    for (enum raw_text raw = RAW_NONE; status == WEIR_OK && unread; raw++) {
        scan->raw = raw;
        status = query_rows(scan, "=", id, 1, &unread);
    }
    scan->one_by_one = scan->raw == RAW_NONE;
    *more = scan->rows > 0;
    return status;
}

weir_status scan_rows(struct postgres_reader *postgres, struct fetch *fetch)
{
    struct scan scan = {.postgres = postgres, .fetch = fetch, .at = fetch->after.at};
    struct hole *hole = &postgres->hole;
    weir_status status = WEIR_OK;
    for (bool more = true; status == WEIR_OK && more && !is_full(&scan);) {
        if (hole->open && hole->after == scan.at) {
            status = hole_try_to_pass(postgres, fetch);
            if (status != WEIR_OK || hole->open) {
                break;
            }
        }
        status = scan.one_by_one ? read_one_id(&scan, &more) : read_page(&scan, &more);
        if (hole->after < scan.at) {
            hole->open = false;
        }
    }
    return status;
}

#endif
