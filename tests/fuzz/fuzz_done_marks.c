/* Done marks, which anyone who may commit to a Kafka group can write. */
#include <stdlib.h>

#include "port/done_marks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct buffer narrowed = {0};
    struct done_marks marks;
    struct done_marks half;
    done_marks_decode((weir_bytes){(const char *)data, size}, &arena, &marks);
    done_marks_narrow(&narrowed, &marks, (struct segment_range){1, 1});
    if (done_marks_decode(buffer_bytes(&narrowed), &arena, &half) != WEIR_OK) {
        abort();
    }
    for (int64_t at = 0; at < 40; at++) {
        const weir_message message = {.position.at = at};
        const struct mark *attempts;
        if (done_marks_find(&half, &message, 1, &attempts) &&
            !done_marks_find(&marks, &message, 1, &attempts)) {
            abort();
        }
    }
    buffer_free(&narrowed);
    arena_free(&arena);
    return 0;
}
