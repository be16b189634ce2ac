#include "source/table/postgres/layout.h"

#if WEIR_WITH_POSTGRES

#include <inttypes.h>

#include "base/error.h"

#define CANNOT_SERVE "table %s cannot be read without the risk of skipping rows: "

struct inspection {
    struct layout *layout;
    struct session *session;
    const struct table_options *options;
    const char *typed; /* the table, as the user wrote it */
    int64_t table;     /* its oid */
    int64_t id_number;
    bool failed; /* for want of memory */
    weir_error *error;
};

static const char *literal(struct inspection *in, const char *text)
{
    return session_literal(in->session, &in->layout->arena, text, &in->failed);
}

static const char *keep(struct inspection *in, weir_bytes text)
{
    in->failed |= !text.data;
    return text.data ? text.data : "";
}

static const char *keep_cell(struct inspection *in, const PGresult *result, int column)
{
    return keep(in, arena_copy(&in->layout->arena, result_text(result, column)));
}

static weir_status judge_table(struct inspection *in, const PGresult *found)
{
    const char *database = PQdb(in->session->connection);
    if (PQntuples(found) == 0) {
        return error_set(in->error, WEIR_NOT_FOUND,
                         "database %s has no table %s: name one of its tables in table, with its "
                         "schema if that is not on the search path",
                         database, in->typed);
    }
    if (result_is_true(found, 3)) {
        return error_set(in->error, WEIR_UNSUPPORTED,
                         CANNOT_SERVE "this server is a standby, which does not see the primary's "
                                      "open transactions. Connect to the primary",
                         in->typed);
    }
    if (result_is_true(found, 4)) {
        return error_set(in->error, WEIR_INVALID,
                         CANNOT_SERVE "it is a view, or is filled from another server. Name the "
                                      "table that the rows are inserted into",
                         in->typed);
    }
    in->table = result_integer(found, 0, 0);
    in->layout->table = keep_cell(in, found, 1);
    in->layout->channel = keep_cell(in, found, 2);
    return WEIR_OK;
}

static weir_status find_table(struct inspection *in)
{
    const struct table_name *name = &in->options->table;
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT c.oid, format('%%s.%%I', relnamespace::regnamespace, relname), relname,"
        " pg_is_in_recovery(), relkind NOT IN ('r', 'p')"
        "  OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid)"
        " FROM (VALUES (1, %s, %s), (2, %s, %s)) AS spelling (rank, space, name)"
        " JOIN pg_class c"
        "  ON c.oid = to_regclass(concat(quote_ident(space) || '.', quote_ident(name)))"
        " ORDER BY rank LIMIT 1",
        literal(in, name->schema.folded), literal(in, name->table.folded),
        literal(in, name->schema.typed), literal(in, name->table.typed));
    if (status == WEIR_OK) {
        status = judge_table(in, found);
    }
    PQclear(found);
    return status;
}

struct column {
    const char *name; /* quoted */
    int64_t number;
    bool binary, integer;
};

/* A domain has the output function of the type beneath it. */
static weir_status find_column(struct inspection *in, const char *option, const struct name *name,
                               struct column *column)
{
    const char *folded = literal(in, name->folded);
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT quote_ident(attname), attnum, typoutput = 'byteaout'::regproc,"
        " typoutput::text IN ('int2out', 'int4out', 'int8out')"
        " FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid"
        " WHERE attrelid = %" PRId64 " AND attnum > 0 AND NOT attisdropped AND attname IN (%s, %s)"
        " ORDER BY attname = %s DESC",
        in->table, folded, literal(in, name->typed), folded);
    if (status == WEIR_OK && PQntuples(found) == 0) {
        status = reader_no_column(in->options, option, name, in->error);
    } else if (status == WEIR_OK) {
        *column = (struct column){keep_cell(in, found, 0), result_integer(found, 1, 0),
                                  result_is_true(found, 2), result_is_true(found, 3)};
    }
    PQclear(found);
    return status;
}

static weir_status find_value(struct inspection *in, const char *option, const struct name *name,
                              struct layout_column *value)
{
    struct column column = {0};
    weir_status status = find_column(in, option, name, &column);
    if (status == WEIR_OK) {
        value->binary = column.binary;
        value->value = keep(in, arena_format(&in->layout->arena, "t.%s::%s", column.name,
                                             column.binary ? "bytea" : "text"));
    }
    return status;
}

static weir_status find_columns(struct inspection *in)
{
    const struct table_options *options = in->options;
    struct layout *layout = in->layout;
    struct column id = {0};
    weir_status status = find_column(in, "id-column", &options->id, &id);
    if (status != WEIR_OK) {
        return status;
    }
    if (!id.integer) {
        return error_set(in->error, WEIR_INVALID,
                         "column %s of table %s is not an integer: name a bigserial or identity "
                         "column in id-column",
                         id.name, in->typed);
    }
    layout->id = keep(in, arena_format(&layout->arena, "t.%s", id.name));
    in->id_number = id.number;
    status = find_value(in, "body-column", &options->body, &layout->body);
    if (status == WEIR_NOT_FOUND && !options->settings->body_column) {
        layout->whole_row = true;
        layout->body.value = "row_to_json(t.*)::text";
        status = WEIR_OK;
    }
    for (size_t i = 0; status == WEIR_OK && i < options->selected_count; i++) {
        const struct selected *selected = &options->selected[i];
        status = find_value(in, selected->option, &selected->column, &layout->selected[i]);
    }
    return status;
}

enum { OID, NAME, CACHE, STEP, CYCLES, START, FILE_NODE, READABLE, INDEXED };

static weir_status judge_sequence(struct inspection *in, const PGresult *found)
{
    if (PQntuples(found) == 0) {
        return error_set(in->error, WEIR_INVALID,
                         CANNOT_SERVE "its column \"%s\" is not filled by a sequence. Name a "
                                      "bigserial or identity column in id-column",
                         in->typed, in->options->id.typed);
    }
    const char *name = result_text(found, NAME).data;
    const char *fault = NULL, *remedy = NULL;
    if (result_integer(found, CACHE, 0) != 1) {
        fault = "is cached, so sessions draw ids out of order";
        remedy = "CACHE 1";
    } else if (result_integer(found, STEP, 0) < 0) {
        fault = "counts down";
        remedy = "INCREMENT 1";
    } else if (result_is_true(found, CYCLES)) {
        fault = "cycles";
        remedy = "NO CYCLE";
    }
    if (fault) {
        return error_set(in->error, WEIR_INVALID,
                         CANNOT_SERVE "its sequence %s. Run ALTER SEQUENCE %s %s", in->typed, fault,
                         name, remedy);
    }
    struct layout *layout = in->layout;
    int64_t file = result_integer(found, FILE_NODE, 0);
    layout->sequence = result_integer(found, OID, 0);
    layout->first_id = result_integer(found, START, 1);
    layout->indexed = result_is_true(found, INDEXED);
    layout->lineage = (uint64_t)file;
    layout->unchanged =
        keep(in, arena_format(&layout->arena,
                              "(%s::regclass = %" PRId64 "::oid AND"
                              " pg_relation_filenode(%" PRId64 "::oid) = %" PRId64 "::oid)",
                              literal(in, layout->table), in->table, layout->sequence, file));
    layout->last_id = "NULL::int8";
    if (result_is_true(found, READABLE)) {
        layout->last_id =
            keep(in, arena_format(&layout->arena,
                                  "(SELECT last_value - (NOT is_called)::int FROM %s)", name));
    }
    return WEIR_OK;
}

/* The sequence of an identity column, or the one whose nextval is all of the column's default. */
static weir_status find_sequence(struct inspection *in)
{
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "WITH id (rel, number) AS (VALUES (%" PRId64 "::oid, %" PRId64 "))"
        " SELECT seqrelid, seqrelid::regclass, seqcache, seqincrement, seqcycle, seqstart,"
        "  pg_relation_filenode(seqrelid), has_sequence_privilege(seqrelid, 'SELECT'),"
        "  EXISTS (SELECT FROM pg_index WHERE indrelid = rel AND indkey[0] = number"
        "   AND indisvalid AND indpred IS NULL AND pg_index_column_has_property(indexrelid, 1,"
        "   'orderable'))"
        " FROM id, pg_sequence WHERE seqrelid IN ("
        "  SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i'"
        "   AND refclassid = classid AND refobjid = rel AND refobjsubid = number"
        "  UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid"
        "   WHERE classid = 'pg_attrdef'::regclass AND adrelid = rel AND adnum = number"
        "   AND pg_get_expr(adbin, adrelid) ~ '^nextval[(]''([^'']|'''')*''::regclass[)]$')",
        in->table, in->id_number);
    if (status == WEIR_OK) {
        status = judge_sequence(in, found);
    }
    PQclear(found);
    return status;
}

/* A restore from a dump makes another cluster, and a failover or a recovery another timeline. A
 * hosted server may refuse to say, which leaves the sequence's file as the only sign. */
static weir_status find_lineage(struct inspection *in)
{
    PGresult *found;
    weir_status status = session_query(in->session, &found, in->error,
                                       "SELECT system_identifier || left(pg_walfile_name("
                                       "pg_current_wal_lsn()), 8) FROM pg_control_system()");
    in->layout->lineage = bytes_hash(result_text(found, 0), in->layout->lineage) | 1;
    PQclear(found);
    return status == WEIR_IO || status == WEIR_NO_MEMORY ? status : WEIR_OK;
}

weir_status layout_inspect(struct layout *layout, struct session *session,
                           const struct table_options *options, weir_error *error)
{
    static weir_status (*const steps[])(struct inspection *) = {find_table, find_columns,
                                                                find_sequence, find_lineage};
    arena_free(&layout->arena);
    *layout = (struct layout){0};
    struct inspection inspection = {.layout = layout,
                                    .session = session,
                                    .options = options,
                                    .typed = options->settings->table,
                                    .error = error};
    weir_status status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && i < COUNT_OF(steps); i++) {
        status = steps[i](&inspection);
        if (inspection.failed) {
            status = error_no_memory(error);
        }
    }
    return status;
}

#endif
