/* An address that is accepted is its two parts and no more, and holds no password. */
#include <stdlib.h>

#include "source/kafka/kafka.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    const char *text = arena_copy(&arena, (weir_bytes){(const char *)data, size}).data;
    struct kafka_address address;
    weir_error error;
    if (text && kafka_address_parse(text, &arena, &address, &error) == WEIR_OK) {
        weir_bytes whole = arena_format(&arena, "%s/%s", address.brokers, address.topic);
        if (!bytes_is(whole, after_prefix(text, "kafka://")) || strchr(text, '@')) {
            abort();
        }
    }
    arena_free(&arena);
    return 0;
}
