/* Done marks in the metadata of a committed offset, which must be text:
 *
 *   weir IDENTITY OFFSET BASE64
 *
 * Some tools keep the metadata when they move an offset or copy it to another cluster. So marks
 * count only beside the topic and the offset that they name. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "source/kafka/kafka.h"

struct heading {
    char text[sizeof "weir 0123456789abcdef -9223372036854775808 "];
};

static struct heading heading_of(const struct kafka *kafka, int64_t offset)
{
    struct heading heading;
    snprintf(heading.text, sizeof heading.text, "weir %016" PRIx64 " %" PRId64 " ", kafka->identity,
             offset);
    return heading;
}

void kafka_marks_write(const struct kafka *kafka, rd_kafka_topic_partition_t *entry,
                       weir_bytes marks)
{
    rd_kafka_mem_free(NULL, entry->metadata);
    entry->metadata = NULL;
    entry->metadata_size = 0;
    if (marks.size == 0) {
        return;
    }
    struct buffer text = {0};
    buffer_add_text(&text, heading_of(kafka, entry->offset).text);
    text_base64_encode(&text, marks);
    if (!text.failed) {
        entry->metadata = memcpy(rd_kafka_mem_malloc(NULL, text.size), text.data, text.size);
        entry->metadata_size = text.size;
    }
    buffer_free(&text);
}

void kafka_marks_read(const struct kafka *kafka, const rd_kafka_topic_partition_t *entry,
                      struct assigned *assigned)
{
    struct heading heading = heading_of(kafka, entry->offset);
    size_t skipped = strlen(heading.text);
    const char *metadata = entry->metadata;
    if (entry->metadata_size <= skipped || memcmp(metadata, heading.text, skipped) != 0) {
        return;
    }
    struct arena arena = {0};
    weir_bytes text = {metadata + skipped, entry->metadata_size - skipped};
    weir_bytes marks;
    if (text_base64_decode(&arena, text, &marks) == WEIR_OK) {
        kafka_marks_keep(assigned, marks);
    }
    arena_free(&arena);
}

void kafka_marks_keep(struct assigned *assigned, weir_bytes marks)
{
    kafka_marks_free(assigned);
    char *copy = marks.size > 0 ? malloc(marks.size) : NULL;
    if (copy) {
        assigned->marks = (weir_bytes){memcpy(copy, marks.data, marks.size), marks.size};
    }
}

void kafka_marks_free(struct assigned *assigned)
{
    free((void *)(uintptr_t)assigned->marks.data);
    assigned->marks = (weir_bytes){0};
}

#endif
