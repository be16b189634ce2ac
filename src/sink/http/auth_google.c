/* Google's ID tokens, which Cloud Run, its functions and Identity-Aware Proxy ask for. */
#include "base/error.h"
#include "client/google/token.h"
#include "client/url.h"
#include "sink/http/auth_method.h"

struct google_auth {
    struct buffer audience;
    const char *header; /* its name */
    struct google_token token;

    /* The fetch's, while it runs. */
    struct google_credentials credentials;
    struct google_token fetched;
};

static weir_status fetch(void *user, const atomic_bool *closing, weir_error *error)
{
    struct google_auth *self = user;
    google_credentials_reload(&self->credentials);
    google_token_free(&self->fetched);
    return google_token_fetch(&self->fetched, &self->credentials,
                              (struct google_purpose){.audience = self->audience.data}, closing,
                              error);
}

static struct credential_life adopt(void *user)
{
    struct google_auth *self = user;
    google_token_free(&self->token);
    self->token = self->fetched;
    self->fetched = (struct google_token){0};
    return credential_life_of_token(self->token.life);
}

static void sign(void *user, struct http_call *call)
{
    const struct google_auth *self = user;
    http_add_header(&call->request, self->header, self->token.header);
}

/* A service is known by its origin; but the functions of a project share one. */
static void write_audience(struct buffer *out, const char *url)
{
    static const char functions[] = ".cloudfunctions.net";
    struct origin origin = url_origin(url);
    buffer_add_text(out, origin.text);
    const char *domain = strstr(origin.text, functions);
    const char *path = strchr(url + strlen("https://"), '/');
    if (domain && strcmp(domain, functions) == 0 && path) {
        buffer_add(out, (weir_bytes){path, 1 + strcspn(path + 1, "/?#")});
    }
}

static weir_status open_method(void *user, const struct settings *settings, const struct url *url,
                               weir_error *error)
{
    (void)url; /* the option's own text shows whether the audience varies */
    struct google_auth *self = user;
    const char *audience = after_prefix(http_settings(settings)->auth, "google:");
    if (audience) {
        buffer_add_text(&self->audience, audience);
    } else {
        write_audience(&self->audience, settings->sink);
    }
    if (self->audience.failed) {
        return error_no_memory(error);
    }
    if (strstr(self->audience.data, "{{")) {
        return error_set(error, WEIR_INVALID,
                         "auth: an ID token is for one service, and the sink's URL names several; "
                         "give them one custom audience, and write google:AUDIENCE");
    }
    /* Cloud Run checks the second if it is there, and leaves the first to the application. */
    self->header = http_adds_header(settings, "Authorization") ? "X-Serverless-Authorization"
                                                               : "Authorization";
    return google_credentials_find(&self->credentials, error);
}

static void close_method(void *user)
{
    struct google_auth *self = user;
    google_credentials_free(&self->credentials);
    google_token_free(&self->token);
    google_token_free(&self->fetched);
    buffer_free(&self->audience);
}

const struct auth_method google_method = {
    .name = "the Google credentials",
    .size = sizeof(struct google_auth),
    .open = open_method,
    .close = close_method,
    .fetch = fetch,
    .adopt = adopt,
    .sign = sign,
};
