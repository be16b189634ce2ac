/* Cuts a user's SQL into statements, without understanding more of it than its quotes and comments.
 * It refuses a statement that would begin or end a transaction. */
#ifndef WEIR_CLIENT_SQL_SCRIPT_H
#define WEIR_CLIENT_SQL_SCRIPT_H

#include "base/arena.h"

enum sql_flavour { FLAVOUR_SQLITE, FLAVOUR_POSTGRES };

/* :id, :key and the rest become the database's parameters, numbered from 1 in this order. */
enum sql_parameter {
    PARAMETER_ID,
    PARAMETER_KEY,
    PARAMETER_BODY,
    PARAMETER_KEY_BYTES,
    PARAMETER_BODY_BYTES,
    PARAMETER_RESULT,
    PARAMETER_TRACE_PARENT,
    PARAMETER_TRACE_STATE,
    PARAMETER_TRACE_XRAY,
    PARAMETER_COUNT
};

/* Which of those a script may use. With none, its statements are left as they are. */
enum sql_parameters { SQL_NO_PARAMETERS, SQL_MESSAGE_PARAMETERS, SQL_RESULT_PARAMETERS };

/* The others are text. */
static inline bool sql_parameter_is_bytes(enum sql_parameter parameter)
{
    return parameter == PARAMETER_KEY_BYTES || parameter == PARAMETER_BODY_BYTES;
}

struct sql_statement {
    const char *text;
    bool uses[PARAMETER_COUNT];
    size_t value_count; /* up to the last that it uses */
};

struct sql_script {
    struct sql_statement *statements;
    size_t count;
};

/* The script lives in the arena. */
weir_status sql_script_parse(struct sql_script *script, struct arena *arena, const char *text,
                             enum sql_flavour flavour, enum sql_parameters parameters,
                             weir_error *error);

#endif
