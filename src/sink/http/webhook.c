#include "sink/http/webhook.h"

#include <openssl/hmac.h>

#include "base/error.h"
#include "base/text.h"
#include "io/clock.h"

#define MAX_SECRETS 8
#define MAX_SECRET_SIZE KIB

static weir_status decode(weir_bytes secret, struct arena *arena, weir_bytes *key)
{
    size_t prefix = strlen(WEBHOOK_SECRET_PREFIX);
    if (secret.size >= prefix && memcmp(secret.data, WEBHOOK_SECRET_PREFIX, prefix) == 0) {
        secret = (weir_bytes){secret.data + prefix, secret.size - prefix};
    }
    if (secret.size == 0 || secret.size > MAX_SECRET_SIZE) {
        return WEIR_INVALID;
    }
    int padding = (int)((4 - secret.size % 4) % 4);
    weir_bytes padded =
        arena_format(arena, "%.*s%.*s", (int)secret.size, secret.data, padding, "===");
    return padded.data ? text_base64_decode(arena, padded, key) : WEIR_NO_MEMORY;
}

static weir_status sign_once(struct buffer *out, weir_bytes secret, weir_bytes content)
{
    struct arena arena = {0};
    weir_bytes key;
    unsigned char mac[EVP_MAX_MD_SIZE];
    unsigned size;
    weir_status status = decode(secret, &arena, &key);
    if (status == WEIR_OK && !HMAC(EVP_sha256(), key.data, (int)key.size,
                                   (const unsigned char *)content.data, content.size, mac, &size)) {
        status = WEIR_NO_MEMORY;
    }
    if (status == WEIR_OK) {
        buffer_add_text(out, out->size > 0 ? " v1," : "v1,");
        text_base64_encode(out, (weir_bytes){(const char *)mac, size});
    }
    arena_free(&arena);
    return status;
}

weir_status webhook_sign(struct buffer *out, weir_bytes secrets, const struct webhook *webhook,
                         weir_error *error)
{
    struct buffer content = {0};
    buffer_add(&content, webhook->id);
    buffer_add_char(&content, '.');
    buffer_add(&content, webhook->timestamp);
    buffer_add_char(&content, '.');
    buffer_add(&content, webhook->body);
    weir_status status = content.failed ? WEIR_NO_MEMORY : WEIR_OK;
    secrets = bytes_trim(secrets);
    for (size_t count = 0; status == WEIR_OK && secrets.size > 0; count++) {
        weir_bytes secret = bytes_cut(&secrets, ' ');
        secrets = bytes_trim(secrets);
        status =
            count < MAX_SECRETS ? sign_once(out, secret, buffer_bytes(&content)) : WEIR_INVALID;
    }
    buffer_free(&content);
    if (status == WEIR_INVALID) {
        return error_set(error, status,
                         "webhook-secret: a secret must be " WEBHOOK_SECRET_PREFIX
                         " and base64, and there may be "
                         "%d with spaces between them",
                         MAX_SECRETS);
    }
    return status == WEIR_OK && !out->failed ? WEIR_OK : error_no_memory(error);
}

/* A full stop separates the parts that are signed. */
static bool is_safe_in_id(unsigned char c)
{
    return c != '.' && c != ' ' && text_is_plain_in_header(c);
}

/* It is the same on every try, and a receiver skips one that it has seen. */
static void write_id(struct buffer *out, const struct delivery *delivery)
{
    const weir_message *first = delivery->messages[0];
    if (delivery->count == 1) {
        text_percent_encode(out, first->id, is_safe_in_id);
        if (first->ordinal > 0) {
            buffer_format(out, "-%u", first->ordinal);
        }
        return;
    }
    buffer_add_text(out, batch_id_of(delivery).text);
}

weir_status webhook_add_headers(struct request_builder *builder, const struct delivery *delivery,
                                weir_bytes secrets, weir_error *error)
{
    const struct http_request *request = &builder->call->request;
    struct buffer *value = &builder->value;
    buffer_clear(value);
    write_id(value, delivery);
    if (value->failed) {
        return error_no_memory(error);
    }
    builder_header(builder, "webhook-id", buffer_bytes(value));
    builder_number(builder, "webhook-timestamp", (uint32_t)(clock_wall_millis() / 1000));
    struct webhook webhook = {.id = http_find_header(request, "webhook-id"),
                              .timestamp = http_find_header(request, "webhook-timestamp"),
                              .body = request->body};
    buffer_clear(value);
    weir_status status = webhook_sign(value, secrets, &webhook, error);
    if (status == WEIR_OK && value->size > 0) {
        builder_header(builder, "webhook-signature", buffer_bytes(value));
    }
    return status;
}
