/* A role's credentials, from the Security Token Service. */
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "client/aws/fault.h"
#include "client/aws/providers.h"
#include "client/aws/sigv4.h"
#include "io/system.h"

#define CALL_TIMEOUT WEIR_SECONDS(15)
#define CONTENT_TYPE "application/x-www-form-urlencoded; charset=utf-8"

struct sts_call {
    const struct aws_role *role;
    const char *action;
    struct url url;
    struct aws_signer signer;
    struct buffer form;
    struct http_reply reply;
    struct aws_fault fault;
};

static void add_field(struct buffer *form, const char *name, weir_bytes value)
{
    if (value.size > 0) {
        buffer_format(form, "&%s=", name);
        text_percent_encode(form, value, text_is_unreserved);
    }
}

/* The token file is read each time, since the platform replaces it. */
static weir_status write_form(struct sts_call *call, weir_error *error)
{
    const struct aws_role *role = call->role;
    struct buffer *form = &call->form;
    char session_name[32];
    snprintf(session_name, sizeof session_name, "weir-%lld", (long long)aws_now(0));
    buffer_format(form, "Action=%s&Version=2011-06-15", call->action);
    add_field(form, "RoleArn", bytes_of(role->arn));
    add_field(form, "RoleSessionName",
              bytes_of(role->session_name ? role->session_name : session_name));
    add_field(form, "DurationSeconds", bytes_of(role->duration));
    weir_status status = WEIR_OK;
    if (role->token_file) {
        struct buffer token = {0};
        status = system_read_file(role->token_file, AWS_MAX_FILE_SIZE, &token, error);
        add_field(form, "WebIdentityToken", bytes_trim(text_without_bom(buffer_bytes(&token))));
        buffer_free(&token);
    } else {
        add_field(form, "ExternalId", bytes_of(role->external_id));
    }
    return status == WEIR_OK && form->failed ? error_no_memory(error) : status;
}

/* True if it failed in a way that another try may mend. */
static bool try_once(struct aws_lookup *lookup, struct sts_call *call)
{
    struct aws_search *search = lookup->search;
    struct http_options options = {.ca_file = aws_config_ca_file(&lookup->config),
                                   .direct = call->url.loopback};
    struct aws_request parts = {
        .url = &call->url, .content_type = CONTENT_TYPE, .body = buffer_bytes(&call->form)};
    struct http_request request = {
        .url = call->url.text, .body = parts.body, .timeout = CALL_TIMEOUT};
    int64_t now = aws_now(search->skew);
    if (call->role->token_file) {
        http_add_header(&request, "Content-Type", bytes_of(CONTENT_TYPE));
    } else {
        aws_sign(&call->signer, lookup->found, &parts, now, &request);
    }
    buffer_free(&call->reply.body);
    http_exchange(&options, &request, search->closing, &call->reply);
    aws_fault_read(&call->fault, &call->reply, NULL);
    enum aws_fault_kind kind = call->fault.kind;
    return kind == AWS_UNANSWERED || kind == AWS_TRANSIENT ||
           strcmp(call->fault.code, "InvalidIdentityToken") == 0 || /* as AWS advises */
           (kind == AWS_BAD_KEY && aws_correct_skew(&search->skew, now, call->reply.date));
}

static weir_status conclude(struct aws_lookup *lookup, const struct sts_call *call)
{
    const struct aws_fault *fault = &call->fault;
    if (fault->explicit_deny) { /* AWS's words name the role */
        return error_set(lookup->error, WEIR_DENIED, "cannot assume a role: %s",
                         fault->error.message);
    }
    if (fault->kind == AWS_DENIED) {
        return error_set(lookup->error, WEIR_DENIED,
                         "cannot assume role %s: its trust policy must allow sts:%s (%s)",
                         call->role->arn, call->action, fault->error.message);
    }
    if (fault->kind != AWS_OK) {
        return error_set(lookup->error, fault->error.status, "cannot assume role %s at %s: %s",
                         call->role->arn, call->url.origin, fault->error.message);
    }
    weir_bytes xml = aws_xml_text(buffer_bytes(&call->reply.body), "Credentials");
    struct aws_credential_texts texts = {
        aws_xml_text(xml, "AccessKeyId"),
        aws_xml_text(xml, "SecretAccessKey"),
        aws_xml_text(xml, "SessionToken"),
        aws_xml_text(xml, "Expiration"),
    };
    char origin[200];
    snprintf(origin, sizeof origin, "role %s", call->role->arn);
    return aws_credentials_set(lookup->found, origin, texts, lookup->error);
}

weir_status aws_assume_role(struct aws_lookup *lookup, const struct aws_role *role)
{
    const char *region = aws_config_region(&lookup->config);
    struct sts_call call = {
        .role = role,
        .action = role->token_file ? "AssumeRoleWithWebIdentity" : "AssumeRole",
        .signer = {.region = region ? region : lookup->search->region, .service = "sts"},
    };
    weir_status status =
        aws_endpoint(&lookup->config, "sts", call.signer.region, NULL, &call.url, lookup->error);
    if (status == WEIR_OK) {
        status = write_form(&call, lookup->error);
    }
    if (status == WEIR_OK) {
        for (int tries = 1; try_once(lookup, &call) && aws_try_again(lookup, tries); tries++) {
        }
        status = conclude(lookup, &call);
    }
    aws_signer_free(&call.signer);
    buffer_free(&call.form);
    buffer_free(&call.reply.body);
    return status;
}
