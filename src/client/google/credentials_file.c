#include "client/google/credentials_file.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "client/url.h"
#include "io/system.h"

#define MOST_FILE (64 * KIB)

static weir_status read_file(const char *path, struct buffer *text, weir_error *error)
{
    weir_status status = system_read_file(path, MOST_FILE, text, error);
    if (status == WEIR_OK && memchr(text->data, '\0', text->size)) {
        return error_set(error, WEIR_INVALID, "not UTF-8 text: perhaps UTF-16, or a P12 key");
    }
    return status;
}

/* Copies the members that are named. All but the optional ones must be there. */
struct member {
    const char *name;
    weir_bytes *value;
    bool optional;
};

static weir_status take_members(struct arena *arena, json *root, const struct member *members,
                                size_t count, weir_error *error)
{
    for (const struct member *member = members; member < members + count; member++) {
        weir_bytes text = bytes_trim(json_string(json_member(root, member->name)));
        if (text.size == 0 && !member->optional) {
            return error_set(error, WEIR_INVALID, "\"%s\" is missing", member->name);
        }
        if (text.size > 0 && !(*member->value = arena_copy(arena, text)).data) {
            return error_no_memory(error);
        }
    }
    return WEIR_OK;
}

static weir_status take_service_account(struct google_credentials *credentials, json *root,
                                        weir_error *error)
{
    credentials->identity = GOOGLE_SERVICE_ACCOUNT;
    weir_bytes pem = {0};
    const struct member members[] = {{"client_email", &credentials->email, false},
                                     {"private_key", &pem, false},
                                     {"private_key_id", &credentials->key_id, true}};
    weir_status status = take_members(&credentials->arena, root, members, COUNT_OF(members), error);
    if (status != WEIR_OK) {
        return status;
    }
    credentials->name = credentials->email.data;
    BIO *input = BIO_new_mem_buf(pem.data, (int)pem.size);
    if (!input) {
        return error_no_memory(error);
    }
    char no_passphrase[] = ""; /* or OpenSSL would ask the terminal for one */
    credentials->key = PEM_read_bio_PrivateKey(input, NULL, NULL, no_passphrase);
    BIO_free(input);
    ERR_clear_error();
    if (!credentials->key || !EVP_PKEY_is_a(credentials->key, "RSA")) {
        return error_set(error, WEIR_INVALID,
                         "\"private_key\" is not an RSA key in PEM, with \\n for each line break");
    }
    return WEIR_OK;
}

static weir_status take_user(struct google_credentials *credentials, json *root, weir_error *error)
{
    credentials->identity = GOOGLE_USER;
    credentials->name = "your gcloud user";
    const struct member members[] = {{"client_id", &credentials->client_id, false},
                                     {"client_secret", &credentials->client_secret, false},
                                     {"refresh_token", &credentials->refresh_token, false}};
    return take_members(&credentials->arena, root, members, COUNT_OF(members), error);
}

static weir_status take_addresses(struct google_credentials *credentials, json *root,
                                  weir_error *error)
{
    weir_bytes url = bytes_of("https://oauth2.googleapis.com/token");
    weir_bytes universe = bytes_of(GOOGLE_UNIVERSE);
    weir_bytes project = {0};
    const struct member members[] = {{"token_uri", &url, true},
                                     {"universe_domain", &universe, true},
                                     {"quota_project_id", &project, true}};
    weir_status status = take_members(&credentials->arena, root, members, COUNT_OF(members), error);
    if (status != WEIR_OK) {
        return status;
    }
    if (!bytes_is(universe, GOOGLE_UNIVERSE)) {
        return error_set(error, WEIR_UNSUPPORTED, "the universe %.*s is not supported",
                         BYTES_ARG(universe));
    }
    struct url parts;
    status = url_parse_http(&parts, &credentials->arena, url.data, error);
    if (status == WEIR_NO_MEMORY) {
        return status;
    }
    if (status != WEIR_OK || !(parts.loopback || parts.secure)) {
        return error_set(error, WEIR_INVALID, "\"token_uri\" is not an https:// URL");
    }
    credentials->token_url = url.data;
    credentials->direct = parts.loopback;
    credentials->quota_project = project.data;
    return WEIR_OK;
}

static weir_status take_credentials(struct google_credentials *credentials, json *root,
                                    weir_error *error)
{
    weir_bytes type = json_string(json_member(root, "type"));
    weir_status status;
    if (bytes_is(type, "service_account")) {
        status = take_service_account(credentials, root, error);
    } else if (bytes_is(type, "authorized_user")) {
        status = take_user(credentials, root, error);
    } else if (type.size > 0) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "credentials of the type \"%.*s\" are not supported", BYTES_ARG(type));
    } else if (json_member(root, "installed") || json_member(root, "web")) {
        return error_set(error, WEIR_INVALID, "this is an OAuth client's secret, not a key");
    } else {
        return error_set(error, WEIR_INVALID, "\"type\" is missing");
    }
    return status == WEIR_OK ? take_addresses(credentials, root, error) : status;
}

weir_status google_credentials_read(struct google_credentials *credentials, const char *path,
                                    weir_error *error)
{
    struct buffer text = {0};
    struct json_parser parser = {0};
    json *root = NULL;
    weir_error cause;
    credentials->origin = arena_copy(&credentials->arena, bytes_of(path)).data;
    weir_status status =
        credentials->origin ? read_file(path, &text, &cause) : error_no_memory(&cause);
    if (status == WEIR_OK) {
        weir_bytes content = bytes_trim(text_without_bom(buffer_bytes(&text)));
        status = json_parse(&parser, content, &root, &cause);
    }
    if (status == WEIR_OK) {
        status = take_credentials(credentials, root, &cause);
    }
    json_parser_free(&parser);
    buffer_free(&text);
    if (status == WEIR_OK) {
        return WEIR_OK;
    }
    if (status == WEIR_NO_MEMORY) {
        return error_no_memory(error);
    }
    return error_set(
        error, status,
        "the Google credentials file %.200s: %s; name a service account's JSON key, as "
        "it was downloaded, in " GOOGLE_FILE_VARIABLE ", or run `" GOOGLE_LOG_IN "`",
        path, cause.message);
}
