#include "client/sql/database.h"
#include "client/sql/postgres.h"
#include "client/sql/sqlite.h"

const struct dialect *dialect_of(const char *address)
{
#if WEIR_WITH_POSTGRES
    if (postgres_matches(address)) {
        return &postgres_dialect;
    }
#endif
    assert(sqlite_path(address));
    (void)address;
    return &sqlite_dialect;
}
