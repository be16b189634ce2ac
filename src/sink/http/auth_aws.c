/* AWS's Signature Version 4, for Lambda's URLs, API Gateway, OpenSearch, Bedrock and the like. */
#include "base/error.h"
#include "client/aws/canonical.h"
#include "client/aws/chain.h"
#include "client/aws/config.h"
#include "client/aws/fault.h"
#include "client/aws/sigv4.h"
#include "sink/http/auth_method.h"

struct aws_auth {
    struct buffer region;
    struct aws_signer signer;
    struct aws_credentials credentials;
    _Atomic int64_t skew; /* as in aws_now; a fetch reads it */

    /* The last URL, which is usually the next one too. */
    struct arena arena;
    weir_bytes spelled;
    struct url url;

    /* The fetch's, while it runs. */
    struct aws_search search;
    struct aws_credentials found;
};

static weir_status fetch(void *user, const atomic_bool *closing, weir_error *error)
{
    struct aws_auth *self = user;
    self->search.closing = closing;
    self->search.skew = self->skew;
    return aws_find_credentials(&self->search, &self->found, error);
}

/* Credentials stay in use until new ones come, even past their time: AWS is the judge. */
static struct credential_life adopt(void *user)
{
    struct aws_auth *self = user;
    aws_credentials_free(&self->credentials);
    self->credentials = self->found;
    self->found = (struct aws_credentials){0};
    return (struct credential_life){
        .fresh_for = aws_credentials_fresh_for(&self->credentials, aws_now(self->skew)),
        .usable_for = WEIR_FOREVER,
    };
}

static bool parse_url(struct aws_auth *self, weir_bytes spelled)
{
    if (!bytes_equal(spelled, self->spelled)) {
        arena_free(&self->arena);
        bool parsed = url_parse_http(&self->url, &self->arena, spelled.data, NULL) == WEIR_OK;
        self->spelled = parsed ? arena_copy(&self->arena, spelled) : (weir_bytes){0};
    }
    return self->spelled.data != NULL;
}

static void sign(void *user, struct http_call *call)
{
    struct aws_auth *self = user;
    aws_spell_url(&call->signed_url, call->request.url, self->signer.service);
    if (call->signed_url.failed || !parse_url(self, buffer_bytes(&call->signed_url))) {
        call->request.headers.failed = true;
        return;
    }
    call->request.url = call->signed_url.data;
    aws_sign_request(&self->signer, &self->credentials, &self->url, aws_now(self->skew),
                     &call->request);
}

/* A signature is also refused if this machine's clock is wrong, so the next goes by AWS's. */
static bool is_refusal(void *user, struct http_call *call)
{
    struct aws_auth *self = user;
    if (call->reply.status != 400 && call->reply.status != 403) {
        return call->reply.status == 401;
    }
    struct aws_fault fault;
    aws_fault_read(&fault, &call->reply, http_reply_header(call, "X-Amzn-ErrorType"));
    if (fault.kind != AWS_BAD_KEY && fault.kind != AWS_EXPIRED) {
        return false;
    }
    int64_t skew = self->skew;
    aws_correct_skew(&skew, aws_now(skew), http_reply_header(call, "Date"));
    self->skew = skew;
    return true;
}

static weir_status find_region(struct buffer *region, const char *host, weir_error *error)
{
    buffer_add(region, aws_region_in_host(bytes_of(host)));
    if (region->size > 0) {
        return WEIR_OK;
    }
    struct aws_config config;
    weir_status status = aws_config_load(&config, error);
    if (status == WEIR_OK) {
        buffer_add(region, bytes_of(aws_config_region(&config)));
    }
    aws_config_free(&config);
    if (status != WEIR_OK || aws_is_region(buffer_bytes(region))) {
        return status;
    }
    if (region->failed) {
        return error_no_memory(error);
    }
    return error_set(error, WEIR_INVALID,
                     "auth: the sink's host names no AWS region; set AWS_REGION to one, such as "
                     "eu-west-1");
}

static weir_status open_method(void *user, const struct settings *settings, const struct url *url,
                               weir_error *error)
{
    struct aws_auth *self = user;
    weir_status status = find_region(&self->region, url->host, error);
    self->signer.service = after_prefix(http_settings(settings)->auth, "aws:");
    self->signer.region = self->search.region = self->region.data;
    return status;
}

static void close_method(void *user)
{
    struct aws_auth *self = user;
    aws_credentials_free(&self->credentials);
    aws_credentials_free(&self->found);
    aws_signer_free(&self->signer);
    arena_free(&self->arena);
    buffer_free(&self->region);
}

const struct auth_method aws_method = {
    .name = "the AWS credentials",
    .size = sizeof(struct aws_auth),
    .open = open_method,
    .close = close_method,
    .fetch = fetch,
    .adopt = adopt,
    .sign = sign,
    .is_refusal = is_refusal,
};
