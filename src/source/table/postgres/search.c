#include "source/table/postgres/search.h"

#if WEIR_WITH_POSTGRES

#include <inttypes.h>

#include "base/error.h"

const char *search_literal(struct layout_search *in, const char *text)
{
    return session_literal(in->session, &in->layout->arena, text, &in->failed);
}

const char *search_keep(struct layout_search *in, weir_bytes text)
{
    in->failed |= !text.data;
    return text.data ? text.data : "";
}

const char *search_keep_cell(struct layout_search *in, const PGresult *result, int column)
{
    return search_keep(in, arena_copy(&in->layout->arena, result_text(result, column)));
}

weir_status search_table(struct layout_search *in)
{
    const struct table_name *name = &in->options->table;
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT c.oid, format('%%s.%%I', relnamespace::regnamespace, relname), "
        "relname, " COLUMNS_VERSION(
            "c.oid") " FROM (VALUES (1, %s, %s), (2, %s, %s)) AS spelling (rank, space, name)"
                     " JOIN pg_class c"
                     "  ON c.oid = to_regclass(concat(quote_ident(space) || '.', "
                     "quote_ident(name)))"
                     " ORDER BY rank LIMIT 1",
        search_literal(in, name->schema.folded), search_literal(in, name->table.folded),
        search_literal(in, name->schema.typed), search_literal(in, name->table.typed));
    if (status == WEIR_OK && PQntuples(found) == 0) {
        status = error_set(in->error, WEIR_NOT_FOUND,
                           "database %s has no table %s: name one of its tables in table, with its "
                           "schema if that is not on the search path",
                           PQdb(in->session->connection), in->typed);
    } else if (status == WEIR_OK) {
        in->table = result_integer(found, 0, 0);
        in->layout->table = search_keep_cell(in, found, 1);
        in->layout->channel = search_keep_cell(in, found, 2);
        in->columns_version = result_integer(found, 3, 0);
    }
    PQclear(found);
    return status;
}

/* A domain has the output function of the type beneath it. */
weir_status search_column(struct layout_search *in, const char *option, const struct name *name,
                          struct postgres_column *column)
{
    const char *folded = search_literal(in, name->folded);
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT quote_ident(attname), quote_literal(attname), typoutput = 'byteaout'::regproc,"
        " typoutput::text IN ('int2out', 'int4out', 'int8out'),"
        " typcategory IN ('N', 'B') OR typoutput::text IN ('json_out', 'jsonb_out')"
        " FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid"
        " WHERE attrelid = %" PRId64 " AND attnum > 0 AND NOT attisdropped AND attname IN (%s, %s)"
        " ORDER BY attname = %s DESC",
        in->table, folded, search_literal(in, name->typed), folded);
    if (status == WEIR_OK && PQntuples(found) == 0) {
        status = reader_no_column(in->options, option, name, in->error);
    } else if (status == WEIR_OK) {
        *column = (struct postgres_column){.name = search_keep_cell(in, found, 0),
                                           .literal = search_keep_cell(in, found, 1),
                                           .binary = result_is_true(found, 2),
                                           .integer = result_is_true(found, 3),
                                           .json = result_is_true(found, 4)};
    }
    PQclear(found);
    return status;
}

static weir_status find_value(struct layout_search *in, const char *option, const struct name *name,
                              struct layout_column *value)
{
    struct postgres_column column = {0};
    weir_status status = search_column(in, option, name, &column);
    if (status == WEIR_OK) {
        value->binary = column.binary;
        value->json = column.json;
        value->value = search_keep(in, arena_format(&in->layout->arena, "t.%s::%s", column.name,
                                                    column.binary ? "bytea" : "text"));
    }
    return status;
}

weir_status search_trace_columns(struct layout_search *in)
{
    weir_status status = WEIR_OK;
    in->options->selected_count = in->options->named_count;
    for (enum trace_field field = 0; status == WEIR_OK && field < TRACE_FIELD_COUNT; field++) {
        PGresult *found;
        status = session_query(in->session, &found, in->error,
                               "SELECT has_column_privilege(attrelid, attnum, 'SELECT')"
                               " FROM pg_attribute WHERE attrelid = %" PRId64 " AND attname = '%s'",
                               in->table, trace_names[field].column);
        if (status == WEIR_OK && result_is_true(found, 0)) {
            reader_select_trace_column(in->options, field);
        }
        PQclear(found);
    }
    return status;
}

weir_status search_values(struct layout_search *in)
{
    const struct table_options *options = in->options;
    struct layout *layout = in->layout;
    weir_status status = find_value(in, "body-column", &options->body, &layout->body);
    if (status == WEIR_NOT_FOUND && !table_settings(options->settings)->body_column) {
        layout->whole_row = true;
        layout->body.value = "row_to_json(t.*)::text";
        status = WEIR_OK;
    }
    layout->cells = options->cells;
    layout->selected_count = options->selected_count;
    layout->selected =
        arena_take(&layout->arena, (options->selected_count + 1) * sizeof *layout->selected);
    if (!layout->selected) {
        return error_no_memory(in->error);
    }
    for (size_t i = 0; status == WEIR_OK && i < options->selected_count; i++) {
        const struct selected *selected = &options->selected[i];
        status = find_value(in, selected->option, &selected->column, &layout->selected[i]);
    }
    return status;
}

/* The first, since `created_at` usually comes before `updated_at`. */
weir_status search_time_column(struct layout_search *in)
{
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT coalesce((SELECT 't.' || quote_ident(attname) FROM pg_attribute"
        " JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE attrelid = %" PRId64
        " AND atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype)"
        " AND pg_get_expr(adbin, adrelid) ~* '^(now|(current_|local|[a-z]+_)timestamp)([(].?[)])?$'"
        " AND has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY attnum LIMIT 1), 'NULL')"
        " || '::timestamptz'",
        in->table);
    if (status == WEIR_OK) {
        in->layout->inserted_at = search_keep_cell(in, found, 0);
    }
    PQclear(found);
    return status;
}

weir_status search_run(struct layout_search *in, search_step *const *steps)
{
    arena_free(&in->layout->arena);
    *in->layout = (struct layout){0};
    in->typed = table_settings(in->options->settings)->table;
    weir_status status = WEIR_OK;
    for (; status == WEIR_OK && *steps; steps++) {
        status = (*steps)(in);
        if (in->failed) {
            status = error_no_memory(in->error);
        }
    }
    return status;
}

#endif
