/* The links of the chain that ask another program or a service. Private to the AWS client.
 * Each blocks, and replaces lookup->found if it succeeds. */
#ifndef WEIR_CLIENT_AWS_PROVIDERS_H
#define WEIR_CLIENT_AWS_PROVIDERS_H

#include "client/aws/chain.h"
#include "client/aws/config.h"

struct aws_lookup {
    struct aws_search *search;
    struct aws_config config;
    struct aws_credentials *found;
    weir_error *error;
};

/* All but `arn` may be NULL. */
struct aws_role {
    const char *arn, *session_name;
    const char *external_id, *duration; /* for AssumeRole, which lookup->found signs */
    const char *token_file;             /* for AssumeRoleWithWebIdentity instead */
};

weir_status aws_assume_role(struct aws_lookup *lookup, const struct aws_role *role);
weir_status aws_run_process(struct aws_lookup *lookup, const char *origin, const char *command);

/* These two succeed, and find nothing, where they are not set up. */
weir_status aws_ask_container(struct aws_lookup *lookup);
weir_status aws_ask_instance(struct aws_lookup *lookup);

/* After that many failed tries: pauses and returns true, if another is due. */
bool aws_try_again(const struct aws_lookup *lookup, int tries);

#endif
