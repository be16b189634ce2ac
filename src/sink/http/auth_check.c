/* Mistakes in the options of credentials. No error quotes a value, since any may be a secret. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/error.h"
#include "client/url.h"
#include "sink/http/auth.h"
#include "sink/http/settings.h"

static bool is_service(const char *name)
{
    return name && *name && name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")] == '\0';
}

static bool is_google(const char *auth)
{
    const char *audience = after_prefix(auth, "google:");
    return bytes_is_word(bytes_of(auth), "google") || (audience && *audience);
}

static bool are_fields(const struct texts *params)
{
    for (size_t i = 0; i < params->count; i++) {
        if (params->items[i][0] == '=' || !strchr(params->items[i], '=')) {
            return false;
        }
    }
    return true;
}

static weir_status check_token_url(const char *text, weir_error *error)
{
    struct arena arena = {0};
    struct url url;
    weir_error cause;
    weir_status status = url_parse_http(&url, &arena, text, &cause);
    arena_free(&arena);
    return status == WEIR_OK ? WEIR_OK
                             : error_set(error, status, "oauth2-token-url: %s", cause.message);
}

weir_status auth_check(const struct settings *settings, weir_error *error)
{
    const struct http_settings *own = http_settings(settings);
    const struct oauth2_settings *oauth2 = &own->oauth2;
    bool google = own->auth && is_google(own->auth);
    bool has_details =
        oauth2->client_id || oauth2->client_secret || oauth2->scope || oauth2->params.count > 0;
    const struct {
        bool found;
        const char *text;
    } mistakes[] = {
        {own->auth && !google && !is_service(after_prefix(own->auth, "aws:")),
         "auth: must be google, google:AUDIENCE or aws:SERVICE, such as aws:lambda or "
         "aws:execute-api; a key or a token of your own goes in a header"},
        {own->auth && oauth2->token_url,
         "auth: oauth2-token-url is given too; keep one of the two"},
        {has_details && !oauth2->token_url,
         "oauth2-token-url: is missing, and the other oauth2 options need it"},
        {oauth2->token_url && !oauth2->client_id,
         "oauth2-client-id: is missing, and oauth2-token-url needs it"},
        {!are_fields(&oauth2->params),
         "oauth2-param: needs a name, = and a value, such as audience=https://api.example"},
        {http_has_credentials(settings) && !google && http_adds_header(settings, "Authorization"),
         "header: Weir sets Authorization itself, for auth or oauth2-token-url; remove one"},
        {own->client_key && !own->client_cert, "client-key: needs its certificate in client-cert"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        if (mistakes[i].found) {
            return error_set(error, WEIR_INVALID, "%s", mistakes[i].text);
        }
    }
    return oauth2->token_url ? check_token_url(oauth2->token_url, error) : WEIR_OK;
}

static weir_status check_key(const struct http_settings *own, X509 *certificate, weir_error *error)
{
    const char *path = own->client_key ? own->client_key : own->client_cert;
    FILE *file = fopen(path, "re");
    if (!file) { /* the key itself may have been given for its path */
        return error_system(error, errno, "client-key: cannot read the file that it names");
    }
    char no_passphrase[] = ""; /* or OpenSSL would ask the terminal for one */
    EVP_PKEY *key = PEM_read_PrivateKey(file, NULL, NULL, no_passphrase);
    fclose(file);
    weir_status status = WEIR_OK;
    if (!key) {
        status = error_set(error, WEIR_INVALID,
                           "%s holds no private key in PEM, or one with a passphrase; name a key "
                           "that has none in client-key",
                           path);
    } else if (X509_check_private_key(certificate, key) != 1) {
        status = error_set(error, WEIR_INVALID,
                           "the key in %s is not that of the first certificate in %s; check "
                           "client-cert and client-key",
                           path, own->client_cert);
    }
    EVP_PKEY_free(key);
    return status;
}

weir_status auth_check_certificate(const struct settings *settings, weir_error *error)
{
    const struct http_settings *own = http_settings(settings);
    if (!own->client_cert) {
        return WEIR_OK;
    }
    FILE *file = fopen(own->client_cert, "re");
    if (!file) {
        return error_system(error, errno, "client-cert: cannot read %.*s",
                            (int)strcspn(own->client_cert, "\n"), own->client_cert);
    }
    X509 *certificate = PEM_read_X509(file, NULL, NULL, NULL);
    fclose(file);
    weir_status status = WEIR_OK;
    if (certificate) {
        status = check_key(own, certificate, error);
    } else {
        status = error_set(error, WEIR_INVALID,
                           "client-cert: %s holds no certificate in PEM; `openssl pkcs12 -nodes` "
                           "converts a .p12 or .pfx file",
                           own->client_cert);
    }
    X509_free(certificate);
    ERR_clear_error();
    return status;
}
