/* The least that keeps a projection: one connection, prepared statements, and one round trip for
 * each batch, which applies it, stores the position, commits and reads the next.
 *
 *   bare_table URL STATEMENT     where $1 is the key and $2 the body */
#include <stdio.h>
#include <stdlib.h>

#if WEIR_WITH_POSTGRES

#include <libpq-fe.h>

static PGconn *connection;

static void require(int condition)
{
    if (!condition) {
        fputs(PQerrorMessage(connection), stderr);
        exit(1);
    }
}

static void prepare(const char *name, const char *text)
{
    require(PQsendPrepare(connection, name, text, 0, NULL));
}

static void execute(const char *name, int count, const char *const *values)
{
    require(PQsendQueryPrepared(connection, name, count, values, NULL, NULL, 0));
}

/* Ends the pipeline with the query for the rows after `at`, and returns those. */
static PGresult *read_after(const char *at)
{
    execute("read", 1, &at);
    require(PQpipelineSync(connection));
    for (PGresult *rows = NULL;;) {
        PGresult *result = PQgetResult(connection);
        ExecStatusType status = PQresultStatus(result);
        require(result ? status != PGRES_FATAL_ERROR : PQstatus(connection) == CONNECTION_OK);
        if (status == PGRES_TUPLES_OK) {
            PQclear(rows);
            rows = result;
            continue;
        }
        PQclear(result);
        if (status == PGRES_PIPELINE_SYNC) {
            return rows;
        }
    }
}

int main(int argc, char **argv)
{
    connection = PQconnectdb(argc == 3 ? argv[1] : "usage");
    require(argc == 3 && PQstatus(connection) == CONNECTION_OK && PQenterPipelineMode(connection));
    prepare("begin", "BEGIN");
    prepare("apply", argv[2]);
    prepare("store", "UPDATE place SET at = $1");
    prepare("commit", "COMMIT");
    prepare("read", "SELECT id, account, body FROM events WHERE id > $1 ORDER BY id LIMIT 1000");
    PGresult *rows = read_after("0");
    for (int count; (count = PQntuples(rows)) > 0;) {
        execute("begin", 0, NULL);
        for (int i = 0; i < count; i++) {
            execute("apply", 2, (const char *[]){PQgetvalue(rows, i, 1), PQgetvalue(rows, i, 2)});
        }
        const char *at = PQgetvalue(rows, count - 1, 0);
        execute("store", 1, &at);
        execute("commit", 0, NULL);
        PGresult *next = read_after(at);
        PQclear(rows);
        rows = next;
    }
    PQclear(rows);
    PQfinish(connection);
    return 0;
}

#else

int main(void)
{
    fputs("this build has no PostgreSQL\n", stderr);
    return 1;
}

#endif
