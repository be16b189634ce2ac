/* AWS's settings, from its own variables and shared files, with its own precedence. */
#ifndef WEIR_CLIENT_AWS_CONFIG_H
#define WEIR_CLIENT_AWS_CONFIG_H

#include "base/buffer.h"
#include "client/aws/profiles.h"
#include "client/url.h"

#define AWS_MAX_FILE_SIZE (16 * MIB)

struct aws_config {
    struct arena arena; /* holds what is returned below, and may be used for more */
    struct aws_profiles profiles;
    const char *profile; /* the chosen one's name */
};

/* Reads the files. Free it with aws_config_free, also after a failure. */
weir_status aws_config_load(struct aws_config *config, weir_error *error);
void aws_config_free(struct aws_config *config);

/* The variable, or else the chosen profile's key, or else NULL. */
const char *aws_config_value(const struct aws_config *config, const char *variable,
                             const char *key);
/* Each is NULL if none is set. */
const char *aws_config_region(const struct aws_config *config);
const char *aws_config_ca_file(const struct aws_config *config);

/* Where a service, such as "sqs", is reached: at the URL that the user has set for it, or else at
 * `otherwise`, or if that is NULL at AWS's own in the region. */
weir_status aws_endpoint(struct aws_config *config, const char *service, const char *region,
                         const char *otherwise, struct url *url, weir_error *error);

bool aws_is_region(weir_bytes text);
/* The region in a host of AWS's, such as ID.lambda-url.eu-west-1.on.aws; else empty. */
weir_bytes aws_region_in_host(weir_bytes host);
/* As in an ARN: "aws", "aws-cn", ... */
const char *aws_partition(const char *region);
/* Whether the host is under one of AWS's own domains. */
bool aws_owns_host(weir_bytes host);

#endif
