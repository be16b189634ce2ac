#include "source/table/postgres/rows.h"

#if WEIR_WITH_POSTGRES

void rows_write_value(struct buffer *out, const struct layout_column *column, bool raw)
{
    if (raw && !column->binary) {
        buffer_format(out, ", convert_to(%s, getdatabaseencoding())", column->value);
    } else {
        buffer_format(out, ", %s", column->value);
    }
}

/* The body is value0, and the selected columns follow it. */
static uint64_t max_size(const struct table_options *options, size_t value)
{
    return value == 0 ? options->max_body : reader_max_value(options);
}

/* A value past its limit stays on the server, and only its size comes. */
bool rows_write_select(struct buffer *out, const struct layout *layout,
                       const struct table_options *options, enum raw_text raw)
{
    size_t count = 1 + options->selected_count;
    buffer_clear(out);
    /* With stale statistics the planner would sort the whole backlog for each fetch. */
    buffer_add_text(out, layout->hazards[HAZARD_NO_INDEX] ? "" : "SET LOCAL enable_sort = off;");
    buffer_add_text(out, "SELECT id, greatest(NULL");
    for (size_t i = 0; i < count; i++) {
        buffer_format(
            out, ", CASE WHEN octet_length(value%zu) > %" PRIu64 " THEN octet_length(value%zu) END",
            i, max_size(options, i), i);
    }
    buffer_add_char(out, ')');
    for (size_t i = 0; i < count; i++) {
        buffer_format(out, ", CASE WHEN octet_length(value%zu) <= %" PRIu64 " THEN value%zu END", i,
                      max_size(options, i), i);
    }
    buffer_format(out, " FROM (SELECT %s AS id", layout->id);
    rows_write_value(out, &layout->body, raw != RAW_NONE);
    buffer_add_text(out, " AS value0");
    for (size_t i = 1; i < count; i++) {
        rows_write_value(out, &layout->selected[i - 1], raw == RAW_ALL);
        buffer_format(out, " AS value%zu", i);
    }
    buffer_format(out, " FROM %s t WHERE %s AND %s", layout->table, layout->same_origin,
                  layout->id);
    return !out->failed;
}

static weir_bytes decode(struct decoded *decoded, const PGresult *result, int column, bool binary)
{
    weir_bytes value = result_text(result, column);
    if (binary && value.data) {
        unsigned char *raw = PQunescapeBytea((const unsigned char *)value.data, &value.size);
        decoded->failed |= !raw;
        value.data = (const char *)raw;
    }
    return value;
}

bool rows_decode(struct decoded *decoded, const PGresult *result, const struct layout *layout,
                 enum raw_text raw)
{
    struct row *row = &decoded->row;
    *decoded = (struct decoded){.row = {.id = result_integer(result, COLUMN_ID, 0),
                                        .selected = layout->cells,
                                        .is_whole = layout->whole_row},
                                .owns_body = layout->body.binary || raw != RAW_NONE};
    row->body = decode(decoded, result, COLUMN_BODY, decoded->owns_body);
    row->size = (uint64_t)result_integer(result, COLUMN_EXCESS_SIZE, (int64_t)row->body.size);
    if (raw != RAW_NONE) {
        row->defect =
            "it holds text that cannot be converted from the database's encoding to UTF-8";
    }
    for (int i = 0; i < (int)layout->selected_count; i++) {
        bool binary = layout->selected[i].binary || raw == RAW_ALL;
        layout->cells[decoded->cell_count++] =
            (struct cell){.value = decode(decoded, result, COLUMN_SELECTED + i, binary),
                          .binary = binary,
                          .json = layout->selected[i].json};
    }
    return !decoded->failed;
}

void decoded_free(struct decoded *decoded)
{
    if (decoded->owns_body) {
        PQfreemem((void *)decoded->row.body.data);
    }
    for (size_t i = 0; i < decoded->cell_count; i++) {
        if (decoded->row.selected[i].binary) {
            PQfreemem((void *)decoded->row.selected[i].value.data);
        }
    }
}

size_t rows_weight(const PGresult *result)
{
    return (size_t)PQgetlength(result, 0, COLUMN_BODY);
}

#endif
