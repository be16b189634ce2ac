/* The distinct keys or groups that one transaction meets. It lives in the transaction's arena. */
#ifndef WEIR_STORE_HASH_SET_H
#define WEIR_STORE_HASH_SET_H

#include "client/sql/database.h"

/* The first member of whatever is kept for each. */
struct hash_item {
    struct link link;
    struct hash_item *next_in_bucket;
    int64_t hash;
};

/* A zeroed set is empty. */
struct hash_set {
    struct list items; /* in the order they were added */
    struct hash_item **buckets;
};

/* The item with that hash, or NULL. */
void *hash_set_find(const struct hash_set *set, int64_t hash);
/* Likewise, but if there is none it adds a zeroed one of `size`. NULL is a failure. */
void *hash_set_get(struct hash_set *set, struct database *database, int64_t hash, size_t size);

#endif
