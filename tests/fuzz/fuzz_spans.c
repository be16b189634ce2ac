/* Whatever a store holds as a folder's journal is loaded or refused. */
#include <stdlib.h>

#include "source/file/spans.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct stored {
    struct journal journal;
    weir_bytes record;
};

static weir_status read_record(struct journal *journal, uint64_t *count, struct buffer *out,
                               const atomic_bool *cancelled, weir_error *error)
{
    (void)cancelled;
    (void)error;
    buffer_add(out, CONTAINER_OF(journal, struct stored, journal)->record);
    *count = 1;
    return WEIR_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stored stored = {{.read = read_record}, {(const char *)data, size}};
    struct spans spans = {0};
    if (spans_load(&spans, &stored.journal, NULL, NULL) == WEIR_OK && spans_index(&spans)) {
        for (size_t i = 0; i < spans.count; i++) {
            const struct span *span = spans.items[i];
            const struct span *last = spans_find_name(&spans, span->name);
            if (spans_find_at(&spans, span->start.at) >= spans.count ||
                (span->state != SPAN_VOID && (!last || last->index < i))) {
                abort();
            }
        }
    }
    spans_free(&spans);
    return 0;
}
