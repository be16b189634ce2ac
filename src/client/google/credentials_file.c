#include "client/google/credentials_file.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "client/url.h"
#include "io/system.h"

#define MAX_FILE_SIZE (64 * KIB)
#define DEFAULT_LIFETIME 3600
#define MAX_LIFETIME 43200

static weir_status read_file(const char *path, struct buffer *text, weir_error *error)
{
    weir_status status = system_read_file(path, MAX_FILE_SIZE, text, error);
    if (status == WEIR_OK && memchr(text->data, '\0', text->size)) {
        return error_set(error, WEIR_INVALID, "not UTF-8 text: perhaps UTF-16, or a P12 key");
    }
    return status;
}

/* Copies the members that are named. All but the optional ones must be there. */
struct file_member {
    const char *name;
    weir_bytes *value;
    bool optional;
};

static weir_status take_members(struct arena *arena, json *root, const struct file_member *members,
                                size_t count, weir_error *error)
{
    for (const struct file_member *member = members; member < members + count; member++) {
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
    const struct file_member members[] = {{"client_email", &credentials->email, false},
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
    const struct file_member members[] = {{"client_id", &credentials->client_id, false},
                                          {"client_secret", &credentials->client_secret, false},
                                          {"refresh_token", &credentials->refresh_token, false}};
    return take_members(&credentials->arena, root, members, COUNT_OF(members), error);
}

/* Where a secret is sent. */
static weir_status take_endpoint(struct google_endpoint *endpoint, struct arena *arena, json *root,
                                 const char *name, const char *otherwise, weir_error *error)
{
    weir_bytes text = bytes_of(otherwise);
    weir_status status =
        take_members(arena, root, &(struct file_member){name, &text, true}, 1, error);
    if (status != WEIR_OK || !text.data) {
        return status;
    }
    struct url url;
    status = url_parse_http(&url, arena, text.data, error);
    if (status == WEIR_NO_MEMORY) {
        return status;
    }
    if (status != WEIR_OK || !(url.loopback || url.secure)) {
        return error_set(error, WEIR_INVALID, "\"%s\" is not an https:// URL", name);
    }
    *endpoint = (struct google_endpoint){.url = text.data, .direct = url.loopback};
    return WEIR_OK;
}

static weir_status take_headers(struct google_external *external, struct arena *arena, json *object,
                                weir_error *error)
{
    size_t count = 0;
    const char *name;
    json *value;
    for (void *cursor = NULL; json_next_member(object, &cursor, &name, &value);) {
        count++;
    }
    external->headers = arena_take(arena, count * sizeof *external->headers);
    if (!external->headers) {
        return error_no_memory(error);
    }
    for (void *cursor = NULL; json_next_member(object, &cursor, &name, &value);) {
        struct google_header *header = &external->headers[external->header_count++];
        header->name = arena_copy(arena, bytes_of(name)).data;
        header->value = arena_copy(arena, bytes_trim(json_text(value)));
        if (!header->name || !header->value.data) {
            return error_no_memory(error);
        }
    }
    return WEIR_OK;
}

/* It may be plain HTTP, as Azure's metadata service is. */
static weir_status take_subject_url(struct google_external *external, struct arena *arena,
                                    weir_bytes text, json *headers, weir_error *error)
{
    struct url url;
    weir_status status = url_parse_http(&url, arena, text.data, error);
    if (status != WEIR_OK) {
        return error_set(error, status, "\"credential_source\": %s", error->message);
    }
    external->endpoint =
        (struct google_endpoint){.url = text.data, .direct = url.loopback || url.link_local};
    return take_headers(external, arena, headers, error);
}

static weir_status take_format(struct google_external *external, struct arena *arena, json *format,
                               weir_error *error)
{
    weir_bytes type = json_string(json_member(format, "type"));
    if (type.size == 0 || bytes_is(type, "text")) {
        return WEIR_OK;
    }
    if (!bytes_is(type, "json")) {
        return error_set(error, WEIR_INVALID, "the format \"%.*s\" is neither text nor json",
                         BYTES_ARG(type));
    }
    const struct file_member member = {"subject_token_field_name", &external->member, false};
    return take_members(arena, format, &member, 1, error);
}

static weir_status refuse_other_sources(json *source, weir_error *error)
{
    static const struct {
        const char *member, *what, *remedy;
    } others[] = {
        {"environment_id", "AWS's own credentials",
         "use an OIDC token, such as the one that EKS projects into a pod"},
        {"executable", "a program", "have the program write its token to a file"},
        {"certificate", "an X.509 certificate", "use an OIDC or SAML token"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (json_member(source, others[i].member)) {
            return error_set(error, WEIR_UNSUPPORTED,
                             "its credential_source is %s, which is not supported: %s, and make "
                             "this file anew with --credential-source-file or -url",
                             others[i].what, others[i].remedy);
        }
    }
    return WEIR_OK;
}

static weir_status take_source(struct google_external *external, struct arena *arena, json *source,
                               weir_error *error)
{
    weir_bytes url = {0};
    const struct file_member members[] = {{"file", &external->file, true}, {"url", &url, true}};
    weir_status status = refuse_other_sources(source, error);
    if (status == WEIR_OK) {
        status = take_members(arena, source, members, COUNT_OF(members), error);
    }
    if (status != WEIR_OK) {
        return status;
    }
    if ((external->file.size > 0) == (url.size > 0)) {
        return error_set(error, WEIR_INVALID,
                         "\"credential_source\" needs either \"file\" or \"url\"");
    }
    if (url.size > 0) {
        status = take_subject_url(external, arena, url, json_member(source, "headers"), error);
    }
    return status == WEIR_OK ? take_format(external, arena, json_member(source, "format"), error)
                             : status;
}

/* The URL ends in /ACCOUNT:generateAccessToken. */
static weir_status take_impersonation(struct google_credentials *credentials, json *root,
                                      weir_error *error)
{
    struct google_external *external = &credentials->external;
    weir_status status = take_endpoint(&external->impersonation, &credentials->arena, root,
                                       "service_account_impersonation_url", NULL, error);
    if (status != WEIR_OK || !external->impersonation.url) {
        return status;
    }
    json *lifetime = json_at_pointer(root, "/service_account_impersonation/token_lifetime_seconds");
    external->impersonation_seconds = lifetime ? json_integer(lifetime, 0) : DEFAULT_LIFETIME;
    if (external->impersonation_seconds < 1 || external->impersonation_seconds > MAX_LIFETIME) {
        return error_set(error, WEIR_INVALID,
                         "\"token_lifetime_seconds\" is not a number from 1 to %d", MAX_LIFETIME);
    }
    weir_bytes last = bytes_of(strrchr(external->impersonation.url, '/') + 1);
    credentials->name = arena_copy(&credentials->arena, bytes_cut(&last, ':')).data;
    return credentials->name ? WEIR_OK : error_no_memory(error);
}

static weir_status take_external(struct google_credentials *credentials, json *root,
                                 weir_error *error)
{
    struct google_external *external = &credentials->external;
    struct arena *arena = &credentials->arena;
    credentials->identity = GOOGLE_EXTERNAL;
    credentials->name = "the federated identity";
    const struct file_member members[] = {
        {"audience", &external->audience, false},
        {"subject_token_type", &external->subject_token_type, false},
        {"workforce_pool_user_project", &external->user_project, true},
        {"client_id", &credentials->client_id, true},
        {"client_secret", &credentials->client_secret, true},
    };
    weir_status status = take_members(arena, root, members, COUNT_OF(members), error);
    if (status == WEIR_OK) {
        status = take_source(external, arena, json_member(root, "credential_source"), error);
    }
    return status == WEIR_OK ? take_impersonation(credentials, root, error) : status;
}

/* What every type of file may have. */
static weir_status take_common(struct google_credentials *credentials, json *root,
                               weir_error *error)
{
    struct arena *arena = &credentials->arena;
    weir_bytes universe = bytes_of(GOOGLE_UNIVERSE);
    weir_bytes project = {0};
    const struct file_member members[] = {{"universe_domain", &universe, true},
                                          {"quota_project_id", &project, true}};
    weir_status status = take_members(arena, root, members, COUNT_OF(members), error);
    if (status != WEIR_OK) {
        return status;
    }
    if (!bytes_is(universe, GOOGLE_UNIVERSE)) {
        return error_set(error, WEIR_UNSUPPORTED, "the universe %.*s is not supported",
                         BYTES_ARG(universe));
    }
    credentials->quota_project = project.data;
    if (credentials->identity == GOOGLE_EXTERNAL) {
        return take_endpoint(&credentials->token_endpoint, arena, root, "token_url",
                             "https://sts.googleapis.com/v1/token", error);
    }
    return take_endpoint(&credentials->token_endpoint, arena, root, "token_uri",
                         "https://oauth2.googleapis.com/token", error);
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
    } else if (bytes_is(type, "external_account")) {
        status = take_external(credentials, root, error);
    } else if (type.size > 0) {
        return error_set(error, WEIR_UNSUPPORTED,
                         "credentials of the type \"%.*s\" are not supported", BYTES_ARG(type));
    } else if (json_member(root, "installed") || json_member(root, "web")) {
        return error_set(error, WEIR_INVALID, "this is an OAuth client's secret, not a key");
    } else {
        return error_set(error, WEIR_INVALID, "\"type\" is missing");
    }
    return status == WEIR_OK ? take_common(credentials, root, error) : status;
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
    const char *remedy =
        credentials->identity == GOOGLE_EXTERNAL
            ? GOOGLE_FILE_VARIABLE
            " takes what `gcloud iam workload-identity-pools create-cred-config` writes"
            : "name a service account's JSON key, as it was downloaded, in " GOOGLE_FILE_VARIABLE
              ", or run `" GOOGLE_LOG_IN "`";
    return error_set(error, status, "the Google credentials file %.200s: %s; %s", path,
                     cause.message, remedy);
}
