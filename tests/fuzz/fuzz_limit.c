/* Whatever is accepted as a limit has a name of its own, and makes a bucket that starts with a
 * credit and does not overflow. */
#include <stdlib.h>

#include "base/arena.h"
#include "flow/gcra.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_rate(struct rate rate, uint32_t tasks)
{
    struct gcra gcra = gcra_of(rate, 1);
    struct gcra share = gcra_of(rate, tasks);
    struct bucket bucket = bucket_full(&gcra);
    bucket_fill(&bucket, &gcra, 0, 0);
    if (gcra.count > 0 && bucket_credits(&bucket, &gcra, 0) == 0) {
        abort();
    }
    bucket_due(&bucket, &gcra, gcra_units(&gcra, UINT64_MAX));
    bucket_fill(&bucket, &gcra, UINT64_MAX, INT64_MAX);
    bucket_convert(&bucket, &gcra, &share, UINT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    const char *text = arena_copy(&arena, (weir_bytes){(const char *)data, size}).data;
    struct limit_set *set;
    limit_set_parse(text, &set, NULL);
    for (size_t tag = 0; set && tag < set->tag_count; tag++) {
        const struct tag_limits *limits = &set->tags[tag];
        for (size_t i = 0; i < limits->count; i++) {
            try_rate(limits->items[i].rate, 1 + (uint32_t)size * 99991);
            if (limit_find(limits, limits->items[i].name) != i) {
                abort();
            }
        }
    }
    limit_set_unref(set);
    arena_free(&arena);
    return 0;
}
