/* Whatever is taken from a pull's reply can be settled, and is no more than was asked for. */
#include <stdlib.h>

#include "source/pubsub/pubsub.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_terminated(weir_bytes bytes)
{
    return bytes.data && bytes.data[bytes.size] == '\0';
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct settings settings = {.envelope = ENVELOPE_PUBSUB};
    struct subscription subscription = {.settings = &settings, .name = "orders"};
    struct fetch fetch = {.most = 3};
    if (pubsub_decode(&subscription, (weir_bytes){(const char *)data, size}, &fetch, NULL) ==
        WEIR_OK) {
        for (const weir_message *message = fetch.parcel.first; message; message = message->next) {
            if (fetch.parcel.count > fetch.most || message->receipt.size == 0 ||
                message->id.size == 0 || !is_terminated(message->body) ||
                !is_terminated(message->key)) {
                abort();
            }
        }
    }
    arena_free(&fetch.parcel.arena);
    json_parser_free(&subscription.parser);
    return 0;
}
