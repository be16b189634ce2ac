/* Whatever is accepted as a limit makes a bucket that starts with a credit and does not overflow.
 */
#include <stdlib.h>

#include "base/arena.h"
#include "flow/gcra.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    const char *text = arena_copy(&arena, (weir_bytes){(const char *)data, size}).data;
    struct limit limit;
    bool parsed = limit_parse(text, &limit, NULL) == WEIR_OK;
    for (size_t i = 0; parsed && i < limit.count; i++) {
        struct gcra gcra = gcra_of(limit.parts[i].rate, 1);
        struct gcra share = gcra_of(limit.parts[i].rate, 1 + (uint32_t)size * 99991);
        struct bucket bucket = bucket_full(&gcra);
        bucket_fill(&bucket, &gcra, 0, 0);
        if (gcra.count > 0 && bucket_credits(&bucket, &gcra, 0) == 0) {
            abort();
        }
        bucket_due(&bucket, &gcra, gcra_units(&gcra, UINT64_MAX));
        bucket_fill(&bucket, &gcra, UINT64_MAX, INT64_MAX);
        bucket_convert(&bucket, &gcra, &share, UINT64_MAX);
    }
    arena_free(&arena);
    return 0;
}
