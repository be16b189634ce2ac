#include "client/aws/credentials.h"

#include "base/error.h"
#include "base/json.h"
#include "client/timestamp.h"

#define REFRESH_AHEAD (15 * 60)
#define MAX_USE (24 * 3600)
#define WAIT_WHEN_EXPIRED 30

static bool is_visible_ascii(weir_bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if (c <= ' ' || c > '~') {
            return false;
        }
    }
    return true;
}

static const char *flaw_of(const struct aws_credential_texts *texts, int64_t expires_at)
{
    if (texts->id.size == 0 || texts->secret.size == 0) {
        return texts->id.size == 0 ? "lack an access key id" : "lack a secret access key";
    }
    if (!is_visible_ascii(texts->id) || !is_visible_ascii(texts->secret) ||
        !is_visible_ascii(texts->token)) {
        return "hold a blank, or a character that is not printable ASCII";
    }
    if (texts->expiration.size > 0 && expires_at <= 0) {
        return "have an Expiration that is not a time like 2030-01-31T12:00:00Z";
    }
    return NULL;
}

weir_status aws_credentials_set(struct aws_credentials *credentials, const char *origin,
                                struct aws_credential_texts texts, weir_error *error)
{
    struct aws_credentials new = {0};
    bool copied = true;
    weir_bytes *parts[] = {&texts.id, &texts.secret, &texts.token, &texts.expiration};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i] = arena_copy(&new.arena, bytes_trim(*parts[i]));
        copied = copied && parts[i]->data;
    }
    new.origin = arena_copy(&new.arena, bytes_of(origin)).data;
    if (!copied || !new.origin) {
        aws_credentials_free(&new);
        return error_no_memory(error);
    }
    new.id = texts.id.data;
    new.secret = texts.secret.data;
    new.token = texts.token.size > 0 ? texts.token.data : NULL;
    new.expires_at = timestamp_parse(texts.expiration.data) / 1000;
    const char *flaw = flaw_of(&texts, new.expires_at);
    if (flaw) {
        aws_credentials_free(&new);
        return error_set(error, WEIR_INVALID, "the AWS credentials from %s %s", origin, flaw);
    }
    aws_credentials_free(credentials);
    *credentials = new;
    return WEIR_OK;
}

static weir_status take_object(struct aws_credentials *credentials, const char *origin, json *root,
                               weir_error *error)
{
    if (json_integer(json_member(root, "Version"), 1) != 1) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "the AWS credentials from %s have a Version other than 1", origin);
    }
    /* An instance that cannot assume its role says why, with the status 200. */
    const char *code = json_string(json_member(root, "Code")).data;
    const char *message = json_string(json_member(root, "Message")).data;
    if (code && message && !json_member(root, "AccessKeyId")) {
        return error_set(error, WEIR_DENIED, "cannot get AWS credentials from %s: %s: %s", origin,
                         code, message);
    }
    json *token = json_member(root, "SessionToken");
    struct aws_credential_texts texts = {
        .id = json_string(json_member(root, "AccessKeyId")),
        .secret = json_string(json_member(root, "SecretAccessKey")),
        .token = json_string(token ? token : json_member(root, "Token")),
        .expiration = json_text(json_member(root, "Expiration")),
    };
    return aws_credentials_set(credentials, origin, texts, error);
}

weir_status aws_credentials_from_json(struct aws_credentials *credentials, const char *origin,
                                      weir_bytes text, weir_error *error)
{
    struct json_parser parser = {0};
    json *root;
    weir_status status = json_parse(&parser, bytes_trim(text), &root, error);
    if (status == WEIR_OK) {
        status = take_object(credentials, origin, root, error);
    } else if (status == WEIR_INVALID) {
        error_format(error, status, "the AWS credentials from %s are not JSON", origin);
    }
    json_parser_free(&parser);
    return status;
}

bool aws_credentials_equal(const struct aws_credentials *a, const struct aws_credentials *b)
{
    return bytes_is(bytes_of(a->id), b->id) && bytes_is(bytes_of(a->secret), b->secret) &&
           bytes_is(bytes_of(a->token), b->token);
}

void aws_credentials_free(struct aws_credentials *credentials)
{
    arena_free(&credentials->arena);
    *credentials = (struct aws_credentials){0};
}

/* A provider may give the same ones again until shortly before they expire, so each wait halves
 * what is left. An instance cut off from IAM gives expired ones, which AWS goes on accepting. */
weir_duration aws_credentials_fresh_for(const struct aws_credentials *credentials, int64_t now)
{
    if (credentials->expires_at == 0) {
        return WEIR_FOREVER;
    }
    int64_t left = MIN(credentials->expires_at - now, MAX_USE);
    if (left <= 0) {
        return WEIR_SECONDS(WAIT_WHEN_EXPIRED);
    }
    return MAX(WEIR_SECONDS(left - REFRESH_AHEAD), WEIR_SECONDS(left) / 2);
}
