/* Values to and from PostgreSQL. They go in binary form, which needs no escapes and cuts nothing
 * short at a NUL. */
#ifndef WEIR_CLIENT_SQL_POSTGRES_VALUES_H
#define WEIR_CLIENT_SQL_POSTGRES_VALUES_H

#include "client/sql/database.h"
#include "client/sql/postgres.h"

#if WEIR_WITH_POSTGRES

#define BINARY 1

enum {
    BOOL_OID = 16,
    BYTEA_OID = 17,
    INT8_OID = 20,
    INT4_OID = 23,
    TEXT_OID = 25,
    FLOAT8_OID = 701
};

/* As libpq takes them. They borrow from the request. */
struct postgres_parameters {
    Oid types[MAX_VALUES];
    const char *data[MAX_VALUES];
    int sizes[MAX_VALUES], formats[MAX_VALUES];
    uint64_t numbers[MAX_VALUES];
};

void postgres_encode(struct postgres_parameters *out, const struct request *request);

/* Copies a result in binary form into the database's arena. */
void postgres_decode(struct database *database, PGresult *result, struct reply *reply);

#endif

#endif
