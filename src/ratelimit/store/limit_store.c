#include "ratelimit/store/limit_store.h"

#include "base/error.h"
#include "client/redis.h"
#include "client/sql/postgres.h"
#include "client/sql/sqlite.h"

weir_status limit_store_find(const char *address, const struct limit_store_kind **kind,
                             struct limit_store_name *name, weir_error *error)
{
    if (redis_matches(address)) {
        *kind = &redis_limit_store;
    } else if (postgres_matches(address) || sqlite_path(address)) {
        *kind = &sql_limit_store;
    } else {
        return error_set(error, WEIR_INVALID,
                         "a limit store is redis://HOST, postgres://HOST/DATABASE or sqlite:PATH");
    }
    return (*kind)->describe(address, name, error);
}
