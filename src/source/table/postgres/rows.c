#include "source/table/postgres/rows.h"

#if WEIR_WITH_POSTGRES

enum { COLUMN_ID, COLUMN_SIZE, COLUMN_BODY, COLUMN_SELECTED };

/* A body past the limit stays on the server. */
bool rows_write_select(struct buffer *out, const struct layout *layout,
                       const struct table_options *options)
{
    buffer_clear(out);
    /* With stale statistics the planner would sort the whole backlog for each fetch. */
    buffer_add_text(out, layout->indexed ? "SET LOCAL enable_sort = off;" : "");
    buffer_format(out,
                  "SELECT id, octet_length(body), CASE WHEN octet_length(body) <= %" PRIu64
                  " THEN body END",
                  options->settings->max_message_size);
    for (size_t i = 0; i < options->selected_count; i++) {
        buffer_format(out, ", selected%zu", i);
    }
    buffer_format(out, " FROM (SELECT %s AS id, %s AS body", layout->id, layout->body.value);
    for (size_t i = 0; i < options->selected_count; i++) {
        buffer_format(out, ", %s AS selected%zu", layout->selected[i].value, i);
    }
    buffer_format(out, " FROM %s t WHERE %s AND %s", layout->table, layout->unchanged, layout->id);
    return !out->failed;
}

static weir_bytes decode(struct decoded *decoded, const PGresult *result, int column, bool binary)
{
    weir_bytes value = result_text(result, column);
    if (binary && value.data) {
        unsigned char *raw = PQunescapeBytea((const unsigned char *)value.data, &value.size);
        decoded->owned[decoded->owned_count++] = raw;
        decoded->failed |= !raw;
        value.data = (const char *)raw;
    }
    return value;
}

bool rows_decode(struct decoded *decoded, const PGresult *result, const struct layout *layout)
{
    struct row *row = &decoded->row;
    *decoded = (struct decoded){.row.id = result_integer(result, COLUMN_ID, 0)};
    row->body = decode(decoded, result, COLUMN_BODY, layout->body.binary);
    row->size = row->body.data ? row->body.size : (uint64_t)result_integer(result, COLUMN_SIZE, 0);
    for (int i = 0; COLUMN_SELECTED + i < PQnfields(result); i++) {
        bool binary = layout->selected[i].binary;
        row->selected[i] =
            (struct cell){decode(decoded, result, COLUMN_SELECTED + i, binary), binary};
    }
    return !decoded->failed;
}

void decoded_free(struct decoded *decoded)
{
    for (size_t i = 0; i < decoded->owned_count; i++) {
        PQfreemem(decoded->owned[i]);
    }
}

size_t rows_weight(const PGresult *result)
{
    return (size_t)PQgetlength(result, 0, COLUMN_BODY);
}

#endif
