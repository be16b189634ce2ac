/* A queue's address: a name that is accepted is short, and needs no escaping anywhere. */
#include <stdlib.h>

#include "client/sqs/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct sqs_address address;
    const char *text = arena_format(&arena, "sqs:%.*s", (int)size, (const char *)data).data;
    if (text && sqs_address_parse(&address, &arena, "source", text, NULL) == WEIR_OK &&
        (strlen(address.name) > 80 || strpbrk(address.name, "\"\\/: \n"))) {
        abort();
    }
    arena_free(&arena);
    return 0;
}
