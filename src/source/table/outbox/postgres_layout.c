/* Whether a table of PostgreSQL can serve as an outbox, and the SQL that finds its rows. */
#include "source/table/outbox/postgres.h"

#if WEIR_WITH_POSTGRES

#include "base/error.h"
#include "source/table/postgres/search.h"

struct inspection {
    struct layout_search search;
    struct postgres_outbox *outbox;
    int64_t key_count;
    const char *integer_key; /* the primary key, if it is one integer */
};

static struct inspection *inspection_of(struct layout_search *in)
{
    return CONTAINER_OF(in, struct inspection, search);
}

/* It comes first, since a standby may not have the table yet. */
static weir_status check_server(struct layout_search *in)
{
    PGresult *found;
    weir_status status =
        session_query(in->session, &found, in->error, "SELECT pg_is_in_recovery()");
    if (status == WEIR_OK && result_is_true(found, 0)) {
        status = error_set(
            in->error, WEIR_UNSUPPORTED,
            "cannot delete from table %s: this server is a standby. Connect to the primary",
            in->typed);
    }
    PQclear(found);
    return status;
}

static weir_status check_table(struct layout_search *in)
{
    enum { MAY_SELECT, MAY_DELETE, LACKS_POLICY, HAS_HEIRS, ROLE };
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT has_table_privilege(c.oid, 'SELECT'), has_table_privilege(c.oid, 'DELETE'),"
        " row_security_active(c.oid) AND NOT EXISTS (SELECT FROM pg_policy"
        "  WHERE polrelid = c.oid AND polcmd IN ('d', '*')),"
        " relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),"
        " quote_ident(current_user) FROM pg_class c WHERE c.oid = %" PRId64,
        in->table);
    bool deletes = inspection_of(in)->outbox->opening.deletes;
    if (status == WEIR_OK &&
        (!result_is_true(found, MAY_SELECT) || (deletes && !result_is_true(found, MAY_DELETE)))) {
        status = error_set(in->error, WEIR_DENIED,
                           "`consume delete` must read and delete the rows of table %s, and this "
                           "role may not: GRANT SELECT, DELETE ON %s TO %.*s",
                           in->typed, in->layout->table, BYTES_ARG(result_text(found, ROLE)));
    } else if (status == WEIR_OK && deletes && result_is_true(found, LACKS_POLICY)) {
        status = error_set(in->error, WEIR_DENIED,
                           "table %s has row-level security and no policy for DELETE: add one, or "
                           "give the role BYPASSRLS",
                           in->typed);
    } else if (status == WEIR_OK && result_is_true(found, HAS_HEIRS)) {
        status = error_set(in->error, WEIR_INVALID,
                           "other tables inherit from table %s, and its primary key does not cover "
                           "them: consume each by itself",
                           in->typed);
    }
    PQclear(found);
    return status;
}

static weir_status find_primary_key(struct layout_search *in)
{
    struct inspection *self = inspection_of(in);
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT count(*), string_agg(format('t.%%I::text', attname), ', ' ORDER BY n),"
        " string_agg(format('t.%%I = (e->>%%s)::%%s', attname, n - 1,"
        "  format_type(atttypid, atttypmod)), ' AND ' ORDER BY n),"
        " min(format('t.%%I', attname)) FILTER (WHERE typoutput::text IN ('int2out', 'int4out', "
        "'int8out'))"
        " FROM pg_constraint, unnest(conkey) WITH ORDINALITY k (number, n), pg_attribute, pg_type"
        " WHERE conrelid = %" PRId64 " AND contype = 'p' AND attrelid = conrelid"
        " AND attnum = number AND pg_type.oid = atttypid",
        in->table);
    self->key_count = result_integer(found, 0, 0);
    if (status == WEIR_OK && self->key_count == 0) {
        status = outbox_no_primary_key(in->options, in->error);
    } else if (status == WEIR_OK) {
        self->outbox->key_columns = search_keep_cell(in, found, 1);
        self->outbox->match = search_keep_cell(in, found, 2);
        if (self->key_count == 1 && result_text(found, 3).data) {
            self->integer_key = search_keep_cell(in, found, 3);
        }
    }
    PQclear(found);
    return status;
}

/* A timestamp that orders the rows also dates them, if no other does. */
static weir_status inspect_order_column(struct layout_search *in,
                                        const struct postgres_column *column)
{
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = attnum"
        "  AND indisvalid AND indpred IS NULL"
        "  AND pg_index_column_has_property(indexrelid, 1, 'orderable')),"
        " atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype)"
        " FROM pg_attribute WHERE attrelid = %" PRId64 " AND attname = %s",
        in->table, column->literal);
    inspection_of(in)->outbox->table.lacks_index = !result_is_true(found, 0);
    if (result_is_true(found, 1) && after_prefix(in->layout->inserted_at, "NULL")) {
        in->layout->inserted_at =
            search_keep(in, arena_format(&in->layout->arena, "t.%s::timestamptz", column->name));
    }
    PQclear(found);
    return status;
}

/* now() is the same throughout a transaction. Its rows then go by the statements that wrote them.
 */
static weir_status find_order(struct layout_search *in)
{
    struct postgres_outbox *outbox = inspection_of(in)->outbox;
    const char *key = inspection_of(in)->integer_key;
    struct arena *arena = &in->layout->arena;
    if (!in->options->order.typed) {
        outbox->order = "NULL";
        outbox->order_by = key ? search_keep(in, arena_format(arena, "ORDER BY %s", key)) : "";
        return key ? WEIR_OK : outbox_check_unordered(in->options, in->error);
    }
    struct postgres_column column = {0};
    weir_status status = search_column(in, "order-column", &in->options->order, &column);
    if (status != WEIR_OK) {
        return status;
    }
    outbox->order = search_keep(in, arena_format(arena, "t.%s::text", column.name));
    outbox->order_by = search_keep(in, arena_format(arena, "ORDER BY t.%s, %s", column.name,
                                                    key ? key : "t.cmin::text::int8, t.ctid"));
    return inspect_order_column(in, &column);
}

static weir_status write_statements(struct layout_search *in)
{
    struct postgres_outbox *outbox = inspection_of(in)->outbox;
    struct layout *layout = in->layout;
    layout->same_origin =
        search_keep(in, arena_format(&layout->arena,
                                     "%s::regclass = %" PRId64
                                     "::oid AND " COLUMNS_VERSION("%" PRId64) " = %" PRId64,
                                     search_literal(in, layout->table), in->table, in->table,
                                     in->columns_version));
    outbox->estimate = search_keep(
        in, arena_format(
                &layout->arena,
                "(SELECT sum(pg_stat_get_live_tuples(relid))::int8 FROM (SELECT %" PRId64 "::oid"
                " UNION SELECT relid FROM pg_partition_tree(%" PRId64 "::oid)) AS parts (relid))",
                in->table, in->table));
    weir_bytes rows = arena_format(&layout->arena,
                                   "jsonb_array_elements(?1::jsonb) WITH ORDINALITY r (e, n) WHERE "
                                   "%s AND t.xmin = (e->>%" PRId64 ")::xid",
                                   outbox->match, inspection_of(in)->key_count);
    weir_bytes deletion =
        arena_format(&layout->arena, "DELETE FROM %s t USING %s AND (?2 = 0 OR t.xmax = '0')",
                     layout->table, search_keep(in, rows));
    if (outbox->delete_rows) {
        return bytes_is(deletion, outbox->delete_rows)
                   ? WEIR_OK
                   : outbox_primary_key_changed(in->options, in->error);
    }
    outbox->delete_rows =
        search_keep(in, arena_copy(&outbox->arena, bytes_of(search_keep(in, deletion))));
    outbox->find_rows = search_keep(in, arena_format(&outbox->arena, "SELECT r.n FROM %s t, %s",
                                                     layout->table, search_keep(in, rows)));
    return WEIR_OK;
}

weir_status postgres_outbox_inspect(struct postgres_outbox *self, weir_error *error)
{
    static search_step *const steps[] = {
        check_server,  search_table,       check_table, find_primary_key, search_trace_columns,
        search_values, search_time_column, find_order,  write_statements, NULL};
    struct inspection inspection = {.search = {.layout = &self->layout,
                                               .session = &self->session,
                                               .options = self->opening.options,
                                               .error = error},
                                    .outbox = self};
    return search_run(&inspection.search, steps);
}

#endif
