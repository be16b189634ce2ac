/* The user's statements, which run for each message or each result. */
#include "base/error.h"
#include "port/trace.h"
#include "store/parts.h"

void statements_send(const struct sql_script *script, struct database *database,
                     weir_message *message)
{
    const weir_bytes null = {0};
    weir_bytes parts[PARAMETER_COUNT] = {
        [PARAMETER_ID] = weir_message_id(message),
        [PARAMETER_KEY] = weir_message_key(message),
        [PARAMETER_BODY] = weir_message_body(message),
        [PARAMETER_KEY_BYTES] = message->key.size > 0 ? message->key : null,
        [PARAMETER_BODY_BYTES] = message->tombstone ? null : weir_message_body(message),
        [PARAMETER_RESULT] = message->result,
    };
    for (size_t i = 0; i < script->count; i++) {
        const struct sql_statement *statement = &script->statements[i];
        if (statement->value_count > PARAMETER_TRACE_PARENT) {
            struct trace_context context = message_trace_context(message);
            parts[PARAMETER_TRACE_PARENT] = context.values[TRACE_PARENT];
            parts[PARAMETER_TRACE_STATE] = context.values[TRACE_STATE];
            parts[PARAMETER_TRACE_XRAY] = context.values[TRACE_XRAY];
        }
        struct value values[PARAMETER_COUNT];
        for (enum sql_parameter k = 0; k < statement->value_count; k++) {
            values[k] = (struct value){.kind = sql_parameter_is_bytes(k) ? VALUE_BYTES : VALUE_TEXT,
                                       .bytes = statement->uses[k] ? parts[k] : null};
        }
        database_send(database,
                      &(struct request){.sql = statement->text,
                                        .values = values,
                                        .value_count = statement->value_count,
                                        .foreign = true,
                                        .subject = message},
                      NULL);
    }
}

struct verifying {
    struct sql_store *store;
    const struct sql_script *script;
    const char *option;
};

static bool verify(struct database *database, void *argument)
{
    const struct verifying *self = argument;
    if (self->store->context.probing) { /* the store has taken back what it made */
        schema_run_setup(self->store, database);
    }
    for (size_t i = 0; i < self->script->count && !database->fault; i++) {
        database->dialect->verify(database, self->script->statements[i].text);
        if (database->fault == SQL_REFUSED) {
            error_format(&database->error, database->error.status,
                         "%s: statement %zu cannot run in %s: %s", self->option, i + 1,
                         self->store->label, database->error.message);
        }
    }
    return false;
}

weir_status statements_verify(struct sql_store *store, struct database *database,
                              const struct sql_script *script, const char *option,
                              weir_error *error)
{
    struct verifying self = {.store = store, .script = script, .option = option};
    enum intent intent = store->context.probing ? INTENT_WRITE : INTENT_READ;
    bool verified = database_transact(database, intent, verify, &self);
    return verified ? WEIR_OK : store_error(store, database, error);
}
