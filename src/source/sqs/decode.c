#include "source/sqs/decode.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"

#define MD5_SIZE 16
#define ROOM_BESIDE_BODY 640 /* for an id, a few attributes and the message itself */

static const char *const digest_names[] = {"MD5OfBody", "MD5OfMessageAttributes"};

struct sqs_decoding {
    struct sqs_decoder *decoder;
    struct arena *arena;
    json *from;
    weir_message *message;
    bool out_of_memory;
};

/* MD5 guards against accidents here, so it is allowed even where OpenSSL is in FIPS mode. */
weir_status sqs_decoder_check_digests(struct sqs_decoder *decoder, weir_error *error)
{
    decoder->md5 = EVP_MD_fetch(NULL, "MD5", "-fips");
    decoder->digest = EVP_MD_CTX_new();
    if (!decoder->md5) {
        return error_set(error, WEIR_UNSUPPORTED, "OpenSSL offers no MD5: set verify-md5 to false");
    }
    return decoder->digest ? WEIR_OK : error_no_memory(error);
}

void sqs_decoder_free(struct sqs_decoder *decoder)
{
    EVP_MD_CTX_free(decoder->digest);
    EVP_MD_free(decoder->md5);
}

static weir_bytes text_in(json *object, const char *name)
{
    return json_string(json_member(object, name));
}

static weir_bytes keep(struct sqs_decoding *decoding, weir_bytes bytes)
{
    bytes = arena_copy(decoding->arena, bytes);
    decoding->out_of_memory |= !bytes.data;
    return bytes;
}

static bool make_room(struct sqs_decoding *decoding, struct attributes *attributes, json *object,
                      size_t extra)
{
    size_t count = extra;
    const char *name;
    json *value;
    for (void *at = NULL; json_next_member(object, &at, &name, &value);) {
        count++;
    }
    if (count > 0) {
        attributes->items = arena_take(decoding->arena, count * sizeof *attributes->items);
        decoding->out_of_memory |= !attributes->items;
    }
    return attributes->items != NULL;
}

static void add(struct attributes *attributes, weir_bytes name, weir_bytes value)
{
    attributes->items[attributes->count++] =
        (struct attribute){.name = name, .value = value, .type = bytes_of("")};
}

static void read_system(struct sqs_decoding *decoding)
{
    weir_message *message = decoding->message;
    json *object = json_member(decoding->from, "Attributes");
    int64_t receives = json_integer(json_member(object, "ApproximateReceiveCount"), 0);
    message->receive_count = (uint32_t)MIN(MAX(receives, 0), INT32_MAX);
    message->sent_at = json_integer(json_member(object, "SentTimestamp"), 0);

    const struct attributes *facts = &decoding->decoder->queue_facts;
    size_t digests = facts->count > 0 ? COUNT_OF(digest_names) : 0;
    if (!make_room(decoding, &message->system, object, facts->count + digests)) {
        return;
    }
    const char *name;
    json *value;
    for (void *at = NULL; json_next_member(object, &at, &name, &value);) {
        add(&message->system, keep(decoding, bytes_of(name)), keep(decoding, json_text(value)));
    }
    for (size_t i = 0; i < digests; i++) {
        weir_bytes digest = text_in(decoding->from, digest_names[i]);
        if (digest.data) {
            add(&message->system, bytes_of(digest_names[i]), keep(decoding, digest));
        }
    }
    for (size_t i = 0; i < facts->count; i++) {
        add(&message->system, keep(decoding, facts->items[i].name),
            keep(decoding, facts->items[i].value));
    }
    message->key = attributes_find(&message->system, "MessageGroupId");
}

/* A value that cannot be decoded is kept as it came, for the dead letter. */
static void read_attribute(struct sqs_decoding *decoding, const char *name, json *from,
                           struct attribute *attribute)
{
    weir_bytes text = text_in(from, "StringValue");
    weir_bytes encoded = text_in(from, "BinaryValue");
    *attribute = (struct attribute){
        .name = keep(decoding, bytes_of(name)),
        .type = keep(decoding, text_in(from, "DataType")),
        .binary = !text.data && encoded.data,
    };
    weir_status status = text.data ? WEIR_OK : WEIR_INVALID;
    if (attribute->binary) {
        status = text_base64_decode(decoding->arena, encoded, &attribute->value);
    }
    if (!attribute->value.data) {
        attribute->value = keep(decoding, text.data ? text : encoded);
    }
    decoding->out_of_memory |= status == WEIR_NO_MEMORY;
    if (status == WEIR_INVALID) {
        decoding->message->defect = "an attribute has neither text nor valid base64 as its value";
    }
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct attribute *)a)->name.data,
                  ((const struct attribute *)b)->name.data);
}

static void read_attributes(struct sqs_decoding *decoding)
{
    struct attributes *attributes = &decoding->message->attributes;
    json *object = json_member(decoding->from, "MessageAttributes");
    if (!make_room(decoding, attributes, object, 0)) {
        return;
    }
    const char *name;
    json *value;
    for (void *at = NULL; json_next_member(object, &at, &name, &value);) {
        read_attribute(decoding, name, value, &attributes->items[attributes->count++]);
    }
    if (!decoding->out_of_memory) { /* their digest needs this order */
        qsort(attributes->items, attributes->count, sizeof *attributes->items, by_name);
    }
}

static bool digest_body(EVP_MD_CTX *digest, const weir_message *message)
{
    return EVP_DigestUpdate(digest, message->body.data, message->body.size);
}

static bool digest_sized(EVP_MD_CTX *digest, weir_bytes bytes)
{
    uint32_t size = htonl((uint32_t)bytes.size);
    return EVP_DigestUpdate(digest, &size, sizeof size) &&
           EVP_DigestUpdate(digest, bytes.data, bytes.size);
}

static bool digest_attributes(EVP_MD_CTX *digest, const weir_message *message)
{
    bool fine = true;
    for (size_t i = 0; fine && i < message->attributes.count; i++) {
        const struct attribute *attribute = &message->attributes.items[i];
        unsigned char form = attribute->binary ? 2 : 1;
        fine = digest_sized(digest, attribute->name) && digest_sized(digest, attribute->type) &&
               EVP_DigestUpdate(digest, &form, 1) && digest_sized(digest, attribute->value);
    }
    return fine;
}

/* A digest that was not sent matches. */
static bool matches(struct sqs_decoding *decoding, const char *name,
                    bool (*feed)(EVP_MD_CTX *, const weir_message *))
{
    const struct sqs_decoder *decoder = decoding->decoder;
    weir_bytes expected = text_in(decoding->from, name);
    unsigned char digest[MD5_SIZE];
    char hex[2 * MD5_SIZE + 1];
    if (expected.size == 0) {
        return true;
    }
    if (!EVP_DigestInit_ex(decoder->digest, decoder->md5, NULL) ||
        !feed(decoder->digest, decoding->message) ||
        !EVP_DigestFinal_ex(decoder->digest, digest, NULL)) {
        decoding->out_of_memory = true;
        return true;
    }
    text_hex(hex, digest, sizeof digest);
    return bytes_is_word(expected, hex);
}

static void check_digests(struct sqs_decoding *decoding)
{
    weir_message *message = decoding->message;
    if (!matches(decoding, "MD5OfBody", digest_body)) {
        message->defect = "its body does not match its MD5OfBody";
    } else if (message->attributes.count > 0 &&
               !matches(decoding, "MD5OfMessageAttributes", digest_attributes)) {
        message->defect = "its attributes do not match its MD5OfMessageAttributes";
    }
}

static weir_status decode_message(struct sqs_decoder *decoder, json *from,
                                  struct message_batch *batch)
{
    weir_bytes id = text_in(from, "MessageId");
    weir_bytes receipt = text_in(from, "ReceiptHandle");
    weir_bytes body = text_in(from, "Body");
    if (id.size == 0 || receipt.size == 0) {
        return WEIR_INVALID;
    }
    weir_message *message = message_batch_add(batch);
    if (!message) {
        return WEIR_NO_MEMORY;
    }
    struct sqs_decoding decoding = {
        .decoder = decoder, .arena = &batch->arena, .from = from, .message = message};
    message->id = keep(&decoding, id);
    message->receipt = keep(&decoding, receipt);
    message->body = keep(&decoding, body);
    message->defect = body.data ? NULL : "it has no Body that is text";
    read_system(&decoding);
    read_attributes(&decoding);
    if (decoder->md5 && !message->defect && !decoding.out_of_memory) {
        check_digests(&decoding);
    }
    return decoding.out_of_memory ? WEIR_NO_MEMORY : WEIR_OK;
}

weir_status sqs_decode(struct sqs_decoder *decoder, json *reply, struct message_batch *batch)
{
    json *messages = json_member(reply, "Messages");
    if (messages && !json_is_array(messages)) {
        return WEIR_INVALID;
    }
    size_t count = json_length(messages);
    size_t room = 0;
    for (size_t i = 0; i < count; i++) {
        json *from = json_element(messages, i);
        room += text_in(from, "Body").size + text_in(from, "ReceiptHandle").size + ROOM_BESIDE_BODY;
    }
    weir_status status = room == 0 || arena_expect(&batch->arena, room) ? WEIR_OK : WEIR_NO_MEMORY;
    for (size_t i = 0; i < count && status == WEIR_OK; i++) {
        status = decode_message(decoder, json_element(messages, i), batch);
    }
    return status;
}
