#include "source/table/postgres/layout.h"

#if WEIR_WITH_POSTGRES

#include <inttypes.h>

#include "base/error.h"

#define CANNOT_SERVE "table %s cannot be read without the risk of skipping rows: "
#define STARTED_AT "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint"
/* Changes with any column's name, type or default. */
#define COLUMNS_VERSION(table)                                                                     \
    "(SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = " table ")"

struct layout_search {
    struct layout *layout;
    struct postgres_session *session;
    struct table_options *options;
    const char *typed; /* the table, as the user wrote it */
    int64_t table;     /* its oid */
    const char *id;    /* the name of its column, as a string of SQL */
    int64_t columns_version;
    const char *same_server; /* a condition */
    bool failed;             /* for want of memory */
    weir_error *error;
};

static const char *literal(struct layout_search *in, const char *text)
{
    return session_literal(in->session, &in->layout->arena, text, &in->failed);
}

static const char *keep(struct layout_search *in, weir_bytes text)
{
    in->failed |= !text.data;
    return text.data ? text.data : "";
}

static const char *keep_cell(struct layout_search *in, const PGresult *result, int column)
{
    return keep(in, arena_copy(&in->layout->arena, result_text(result, column)));
}

/* It comes first, since a standby may not have the table yet. */
static weir_status find_server(struct layout_search *in)
{
    /* A crash ends a direct connection. Before version 15 the statistics are slow to read. */
    const char *run = in->session->direct ? STARTED_AT : STARTED_AT " + " POSTGRES_RECOVERED_AT;
    PGresult *found;
    weir_status status =
        session_query(in->session, &found, in->error,
                      "SELECT pg_is_in_recovery(), " POSTGRES_RECOVERED_AT ", %s", run);
    if (status == WEIR_OK && result_is_true(found, 0)) {
        status =
            error_set(in->error, WEIR_UNSUPPORTED,
                      CANNOT_SERVE "this server is a standby, which does not see the primary's "
                                   "open transactions. Connect to the primary",
                      in->typed);
    } else if (status == WEIR_OK) {
        in->layout->instance = (uint64_t)result_integer(found, 1, 0);
        in->same_server = keep(in, arena_format(&in->layout->arena, "%s = %" PRId64, run,
                                                result_integer(found, 2, 0)));
    }
    PQclear(found);
    return status;
}

static weir_status find_table(struct layout_search *in)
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
        literal(in, name->schema.folded), literal(in, name->table.folded),
        literal(in, name->schema.typed), literal(in, name->table.typed));
    if (status == WEIR_OK && PQntuples(found) == 0) {
        status = error_set(in->error, WEIR_NOT_FOUND,
                           "database %s has no table %s: name one of its tables in table, with its "
                           "schema if that is not on the search path",
                           PQdb(in->session->connection), in->typed);
    } else if (status == WEIR_OK) {
        in->table = result_integer(found, 0, 0);
        in->layout->table = keep_cell(in, found, 1);
        in->layout->channel = keep_cell(in, found, 2);
        in->columns_version = result_integer(found, 3, 0);
    }
    PQclear(found);
    return status;
}

struct postgres_column {
    const char *name; /* quoted */
    const char *literal;
    bool binary, integer, json;
};

/* A domain has the output function of the type beneath it. */
static weir_status find_column(struct layout_search *in, const char *option,
                               const struct name *name, struct postgres_column *column)
{
    const char *folded = literal(in, name->folded);
    PGresult *found;
    weir_status status = session_query(
        in->session, &found, in->error,
        "SELECT quote_ident(attname), quote_literal(attname), typoutput = 'byteaout'::regproc,"
        " typoutput::text IN ('int2out', 'int4out', 'int8out'),"
        " typcategory IN ('N', 'B') OR typoutput::text IN ('json_out', 'jsonb_out')"
        " FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid"
        " WHERE attrelid = %" PRId64 " AND attnum > 0 AND NOT attisdropped AND attname IN (%s, %s)"
        " ORDER BY attname = %s DESC",
        in->table, folded, literal(in, name->typed), folded);
    if (status == WEIR_OK && PQntuples(found) == 0) {
        status = reader_no_column(in->options, option, name, in->error);
    } else if (status == WEIR_OK) {
        *column = (struct postgres_column){.name = keep_cell(in, found, 0),
                                           .literal = keep_cell(in, found, 1),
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
    weir_status status = find_column(in, option, name, &column);
    if (status == WEIR_OK) {
        value->binary = column.binary;
        value->json = column.json;
        value->value = keep(in, arena_format(&in->layout->arena, "t.%s::%s", column.name,
                                             column.binary ? "bytea" : "text"));
    }
    return status;
}

static weir_status find_trace_columns(struct layout_search *in)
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

static weir_status find_columns(struct layout_search *in)
{
    const struct table_options *options = in->options;
    struct layout *layout = in->layout;
    struct postgres_column id = {0};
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
    in->id = id.literal;
    status = find_value(in, "body-column", &options->body, &layout->body);
    if (status == WEIR_NOT_FOUND && !table_settings(options->settings)->body_column) {
        layout->whole_row = true;
        layout->body.value = "row_to_json(t.*)::text";
        status = WEIR_OK;
    }
    layout->cells = options->cells;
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
static weir_status find_time_column(struct layout_search *in)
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
        in->layout->inserted_at = keep_cell(in, found, 0);
    }
    PQclear(found);
    return status;
}

/* All that the reader assumes of the table, as one row. It is judged once, and from then on it must
 * stay the same. The format takes the table's oid and the id column's name.
 *
 * `parts` are the table, its partitions and its heirs. The sequence of each is that of an identity
 * column, or the one whose nextval is all of the column's default. */
#define FACTS                                                                                      \
    "WITH RECURSIVE given (root, id) AS (VALUES (%" PRId64 "::oid, %s::name)),"                    \
    " tree (part) AS (SELECT root FROM given"                                                      \
    "  UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = part),"                 \
    " parts AS (SELECT c.oid AS part, relkind, relpersistence, attnum, atthasdef, coalesce("       \
    "   (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i'"       \
    "    AND refclassid = classid AND refobjid = c.oid AND refobjsubid = attnum LIMIT 1),"         \
    "   (SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid AND refobjid <> c.oid"  \
    "    WHERE classid = 'pg_attrdef'::regclass AND adrelid = c.oid AND adnum = attnum"            \
    "    AND pg_get_expr(adbin, adrelid) ~ '^nextval[(]''([^'']|'''')*''::regclass[)]$')) AS seq"  \
    "  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attname = (SELECT id FROM given)" \
    "  WHERE c.oid = ANY (ARRAY (TABLE tree)))"                                                    \
    " SELECT EXISTS (SELECT FROM parts WHERE relkind NOT IN ('r', 'p'))"                           \
    "  OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (ARRAY (TABLE tree)"         \
    "   || ARRAY (SELECT pg_partition_ancestors(root)::oid))),"                                    \
    " EXISTS (SELECT FROM parts WHERE relpersistence = 'u'),"                                      \
    " row_security_active(root),"                                                                  \
    " EXISTS (SELECT FROM parts p WHERE coalesce(p.seq <> seqrelid, p.atthasdef)),"                \
    " EXISTS (SELECT FROM pg_index WHERE indrelid = root AND indkey[0] = attnum AND indisvalid"    \
    "  AND indpred IS NULL AND pg_index_column_has_property(indexrelid, 1, 'orderable')),"         \
    " seqrelid, seqrelid::regclass, seqcache, seqincrement, seqcycle, seqstart,"                   \
    " pg_relation_filenode(seqrelid), has_sequence_privilege(seqrelid, 'SELECT')"                  \
    " FROM given LEFT JOIN parts ON part = root LEFT JOIN pg_sequence ON seqrelid = seq"

enum {
    FACT_FILLED_ELSEWHERE,
    FACT_UNLOGGED,
    FACT_ROW_SECURITY,
    FACT_OTHER_DEFAULT,
    FACT_INDEXED,
    FACT_SEQUENCE,
    FACT_SEQUENCE_NAME,
    FACT_CACHE,
    FACT_STEP,
    FACT_CYCLES,
    FACT_START,
    FACT_FILE, /* a sequence that is changed or restarted gets a new one */
    FACT_READABLE,
    FACT_COUNT
};

static weir_status judge_facts(struct layout_search *in, const PGresult *facts)
{
    if (result_is_true(facts, FACT_FILLED_ELSEWHERE)) {
        return error_set(in->error, WEIR_INVALID,
                         CANNOT_SERVE "it is a view, or it or a part of it is filled from another "
                                      "server. Name the table that the rows are inserted into",
                         in->typed);
    }
    if (!result_text(facts, FACT_SEQUENCE).data) {
        return error_set(in->error, WEIR_INVALID,
                         CANNOT_SERVE "its column \"%s\" is not filled by a sequence. Name a "
                                      "bigserial or identity column in id-column",
                         in->typed, in->options->id.typed);
    }
    const char *fault = NULL, *remedy = NULL;
    if (result_integer(facts, FACT_CACHE, 0) != 1) {
        fault = "is cached, so sessions draw ids out of order";
        remedy = "CACHE 1";
    } else if (result_integer(facts, FACT_STEP, 0) < 0) {
        fault = "counts down";
        remedy = "INCREMENT 1";
    } else if (result_is_true(facts, FACT_CYCLES)) {
        fault = "cycles";
        remedy = "NO CYCLE";
    }
    if (fault) {
        return error_set(in->error, WEIR_INVALID,
                         CANNOT_SERVE "its sequence %s. Run ALTER SEQUENCE %s %s", in->typed, fault,
                         result_text(facts, FACT_SEQUENCE_NAME).data, remedy);
    }
    return WEIR_OK;
}

static void keep_facts(struct layout_search *in, const PGresult *facts)
{
    struct layout *layout = in->layout;
    struct arena *arena = &layout->arena;
    int64_t file = result_integer(facts, FACT_FILE, 0);
    layout->unlogged = result_is_true(facts, FACT_UNLOGGED);
    layout->hazards[HAZARD_NO_INDEX] = !result_is_true(facts, FACT_INDEXED);
    layout->hazards[HAZARD_ROW_SECURITY] = result_is_true(facts, FACT_ROW_SECURITY);
    layout->hazards[HAZARD_OTHER_DEFAULT] = result_is_true(facts, FACT_OTHER_DEFAULT);
    layout->sequence = result_integer(facts, FACT_SEQUENCE, 0);
    layout->first_id = result_integer(facts, FACT_START, 1);
    layout->lineage = (uint64_t)file;
    layout->same_origin = keep(
        in, arena_format(arena,
                         "(%s AND %s::regclass = %" PRId64 "::oid"
                         " AND " COLUMNS_VERSION("%" PRId64) " = %" PRId64
                                                             " AND pg_relation_filenode(%" PRId64
                                                             "::oid) = %" PRId64 "::oid)",
                         in->same_server, literal(in, layout->table), in->table, in->table,
                         in->columns_version, layout->sequence, file));
    layout->unchanged =
        keep(in, arena_format(arena, "(%s AND (SELECT f::text FROM (" FACTS ") AS f) = %s)",
                              layout->same_origin, in->table, in->id,
                              literal(in, result_text(facts, FACT_COUNT).data)));
    layout->last_id = "NULL::int8";
    if (result_is_true(facts, FACT_READABLE)) {
        layout->last_id =
            keep(in, arena_format(arena, "(SELECT last_value - (NOT is_called)::int FROM %s)",
                                  result_text(facts, FACT_SEQUENCE_NAME).data));
    }
}

static weir_status find_facts(struct layout_search *in)
{
    PGresult *facts;
    weir_status status =
        session_query(in->session, &facts, in->error, "SELECT f.*, f::text FROM (" FACTS ") AS f",
                      in->table, in->id);
    if (status == WEIR_OK) {
        status = judge_facts(in, facts);
    }
    if (status == WEIR_OK) {
        keep_facts(in, facts);
    }
    PQclear(facts);
    return status;
}

/* A restore from a dump makes another cluster, and a failover or a recovery another timeline. A
 * hosted server may refuse to say, which leaves the sequence's file as the only sign. */
static weir_status find_lineage(struct layout_search *in)
{
    PGresult *found;
    weir_status status = session_query(in->session, &found, in->error,
                                       "SELECT system_identifier || left(pg_walfile_name("
                                       "pg_current_wal_lsn()), 8) FROM pg_control_system()");
    in->layout->lineage = bytes_hash(result_text(found, 0), in->layout->lineage) | 1;
    PQclear(found);
    return status == WEIR_IO || status == WEIR_NO_MEMORY ? status : WEIR_OK;
}

weir_status layout_inspect(struct layout *layout, struct postgres_session *session,
                           struct table_options *options, weir_error *error)
{
    static weir_status (*const steps[])(struct layout_search *) = {
        find_server,      find_table, find_trace_columns, find_columns,
        find_time_column, find_facts, find_lineage};
    arena_free(&layout->arena);
    *layout = (struct layout){0};
    struct layout_search inspection = {.layout = layout,
                                       .session = session,
                                       .options = options,
                                       .typed = table_settings(options->settings)->table,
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

weir_status layout_outdated(struct postgres_session *session, weir_error *error)
{
    session_disconnect(session);
    return error_set(error, WEIR_CLOSED, "table %s or its server has changed", session->table);
}

#endif
