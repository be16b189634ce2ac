#include "store/controls/control_store.h"

#include "base/error.h"
#include "client/redis.h"
#include "client/sql/postgres.h"
#include "client/sql/sqlite.h"

weir_status control_store_open(struct control_store **store, const char *address, const char *name,
                               struct loop *loop, weir_error *error)
{
    *store = NULL;
    weir_status status;
    if (redis_matches(address)) {
        status = redis_controls_new(store, address, name, error);
    } else if (postgres_matches(address) || sqlite_path(address)) {
        status = sql_controls_new(store, address, name, error);
    } else {
        return error_set(error, WEIR_INVALID,
                         "a limit store is redis://HOST, postgres://HOST/DATABASE or sqlite:PATH");
    }
    if (status == WEIR_OK && loop) {
        status = workers_new(&(*store)->workers, loop, 1, error);
    }
    if (status != WEIR_OK && *store) {
        (*store)->ops->close(*store);
        *store = NULL;
    }
    return status;
}
