/* Tells a hole in a table's ids that will stay from one that a transaction may yet fill.
 *
 * PostgreSQL's nextval locks the sequence before it draws, and the lock lasts until the commit is
 * visible. So take looks, each of which reads the highest visible id and then lists who holds that
 * lock. Whoever is missing from a look has either finished, or draws only above that id. */
#ifndef WEIR_SOURCE_TABLE_POSTGRES_FENCE_H
#define WEIR_SOURCE_TABLE_POSTGRES_FENCE_H

#include "base/bytes.h"

/* Starts the name of a prepared transaction, which an earlier look may have seen under another. */
#define PREPARED_MARK 'p'

struct holder {
    char name[32];
    int64_t floor; /* its ids are above this */
    weir_time since;
};

struct fence {
    int64_t proven; /* a snapshot taken from now on misses no id up to this that will ever come */
    int64_t top;    /* at the last look */
    struct holder *holders;
    size_t count;
};

/* Makes a zeroed fence ready, or frees and forgets all that one knew. */
void fence_reset(struct fence *fence);

/* `holders` has their names, with a space between. False without memory, which changes nothing. */
bool fence_look(struct fence *fence, int64_t top, weir_bytes holders, weir_time now);

/* Whether `next`, the lowest id that a new snapshot shows after `at`, is sure to be the next. */
static inline bool fence_allows(const struct fence *fence, int64_t at, int64_t next)
{
    return next <= at || next - 1 <= MAX(at, fence->proven);
}

/* The holder that keeps `proven` lowest, and of those the one seen first. NULL if there is none. */
const struct holder *fence_blocker(const struct fence *fence);

#endif
