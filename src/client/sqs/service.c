#include "client/sqs/service.h"

#include "base/error.h"

/* Ten messages of 1 MiB, with every byte escaped as \u00XX. */
#define MAX_REPLY (64 * MIB)

const struct sqs_action sqs_get_url = {
    .target = "AmazonSQS.GetQueueUrl", .permission = "sqs:GetQueueUrl", .doing = "look up"};

weir_status sqs_locate(struct aws_service *service, struct aws_config *config,
                       const struct sqs_address *address, weir_error *error)
{
    const char *region = address->region ? address->region : aws_config_region(config);
    const char *ca_file = aws_config_ca_file(config);
    if (!region) {
        return error_set(
            error, WEIR_INVALID,
            "queue %s: no region is set; set AWS_REGION, or give the queue's URL or ARN",
            address->name);
    }
    *service = (struct aws_service){
        .name = "sqs",
        .region = arena_copy(&config->arena, bytes_trim(bytes_of(region))).data,
        .ca_file = ca_file ? arena_copy(&config->arena, bytes_of(ca_file)).data : NULL,
        .max_reply = MAX_REPLY,
    };
    if (!service->region || (ca_file && !service->ca_file)) {
        return error_no_memory(error);
    }
    return aws_endpoint(config, "sqs", service->region, address->endpoint, &service->endpoint,
                        error);
}

bool sqs_is_missing(const struct aws_fault *fault)
{
    return strcmp(fault->code, "QueueDoesNotExist") == 0 ||
           strcmp(fault->code, "NonExistentQueue") == 0;
}

void sqs_explain(const struct aws_service *service, const char *name,
                 const struct sqs_action *action, const struct aws_fault *fault, weir_error *error)
{
    const char *cause = fault->error.message;
    if (sqs_is_missing(fault)) {
        error_format(error, WEIR_NOT_FOUND,
                     "there is no queue %s in %s at %s, or these credentials lack %s on it; check "
                     "its name, region and account",
                     name, service->region, service->endpoint.origin, action->permission);
    } else if (fault->explicit_deny) {
        error_format(error, WEIR_DENIED, "cannot %s queue %s: %s", action->doing, name, cause);
    } else if (fault->kind == AWS_DENIED) {
        error_format(error, WEIR_DENIED, "cannot %s queue %s: allow %s on it (%s)", action->doing,
                     name, action->permission, cause);
    } else if (after_prefix(fault->code, "Kms") && !strstr(fault->code, "Throttl")) {
        error_format(
            error, WEIR_DENIED,
            "cannot %s queue %s: its KMS key must be enabled, and allow kms:Decrypt%s (%s)",
            action->doing, name, action->encrypts ? " and kms:GenerateDataKey" : "", cause);
    } else {
        error_format(error, fault->error.status, "cannot %s queue %s at %s: %s", action->doing,
                     name, service->endpoint.origin, cause);
    }
}
