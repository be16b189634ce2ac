/* The floor for a projection: bare_file_loop FILE DATABASE SETUP STATEMENT runs the statement on
 * each line, and commits the offset with every thousand. It checks and recovers nothing. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCH 1000

static sqlite3 *database;

static void must(int code)
{
    if (code != SQLITE_OK && code != SQLITE_DONE) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(database));
        exit(1);
    }
}

static void execute(const char *statements)
{
    must(sqlite3_exec(database, statements, NULL, NULL, NULL));
}

static void step(sqlite3_stmt *statement)
{
    must(sqlite3_step(statement));
    sqlite3_reset(statement);
}

int main(int argc, char **argv)
{
    FILE *file = argc == 5 ? fopen(argv[1], "re") : NULL;
    if (!file) {
        fprintf(stderr, "usage: %s FILE DATABASE SETUP STATEMENT\n", argv[0]);
        return 2;
    }
    must(sqlite3_open_v2(argv[2], &database,
                         SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL));
    execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE place (at); INSERT INTO place VALUES (0)");
    execute(argv[3]);
    sqlite3_stmt *apply;
    sqlite3_stmt *advance;
    must(sqlite3_prepare_v2(database, argv[4], -1, &apply, NULL));
    must(sqlite3_prepare_v2(database, "UPDATE place SET at = ?", -1, &advance, NULL));
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size = 0; size >= 0;) {
        execute("BEGIN IMMEDIATE");
        for (int i = 0; i < BATCH && (size = getline(&line, &capacity, file)) > 0; i++) {
            sqlite3_bind_text(apply, 1, line, (int)size - 1, SQLITE_STATIC);
            step(apply);
        }
        sqlite3_bind_int64(advance, 1, ftell(file));
        step(advance);
        execute("COMMIT");
    }
    free(line);
    fclose(file);
    sqlite3_finalize(apply);
    sqlite3_finalize(advance);
    must(sqlite3_close(database));
    return 0;
}
