#include "store/hash_set.h"

#define BUCKET_COUNT 1021 /* a prime, and about the most messages in one transaction */

void *hash_set_find(const struct hash_set *set, int64_t hash)
{
    struct hash_item *item = set->buckets ? set->buckets[(uint64_t)hash % BUCKET_COUNT] : NULL;
    while (item && item->hash != hash) {
        item = item->next_in_bucket;
    }
    return item;
}

void *hash_set_get(struct hash_set *set, struct database *database, int64_t hash, size_t size)
{
    assert(size >= sizeof(struct hash_item));
    struct hash_item *item = hash_set_find(set, hash);
    if (item) {
        return item;
    }
    if (!set->buckets) {
        set->buckets = database_take(database, BUCKET_COUNT, sizeof(struct hash_item *));
    }
    item = set->buckets ? database_take(database, 1, size) : NULL;
    if (item) {
        struct hash_item **bucket = &set->buckets[(uint64_t)hash % BUCKET_COUNT];
        item->hash = hash;
        item->next_in_bucket = *bucket;
        *bucket = item;
        list_append(&set->items, &item->link);
    }
    return item;
}
