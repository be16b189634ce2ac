/* What SQLite and PostgreSQL have in common. */
#ifndef WEIR_CLIENT_SQL_SQL_H
#define WEIR_CLIENT_SQL_SQL_H

#include "base/buffer.h"

/* What a failure means for whoever met it. */
enum sql_fault {
    SQL_FINE,
    SQL_REFUSED,     /* this statement failed, and others would not */
    SQL_CONFLICT,    /* a deadlock or a serialization failure: run the transaction again */
    SQL_UNAVAILABLE, /* locked, a standby, no connection or no memory: it may work later */
    SQL_BROKEN       /* full, corrupt or a read-only file: nothing will work until someone acts */
};

/* Appends one identifier, in double quotes. */
void sql_quote(struct buffer *out, weir_bytes name);

#endif
