#include "client/aws/chain.h"

#include <assert.h>
#include <stdio.h>

#include "base/error.h"
#include "client/aws/providers.h"
#include "io/system.h"

#define MAX_ROLES 8

static const char *value_in(const struct aws_lookup *lookup, const char *profile, const char *key)
{
    return aws_profile_value(&lookup->config.profiles, profile, key);
}

static weir_status from_environment(struct aws_lookup *lookup)
{
    const char *token = system_variable("AWS_SESSION_TOKEN");
    struct aws_credential_texts texts = {
        .id = bytes_of(system_variable("AWS_ACCESS_KEY_ID")),
        .secret = bytes_of(system_variable("AWS_SECRET_ACCESS_KEY")),
        .token = bytes_of(token ? token : system_variable("AWS_SECURITY_TOKEN")),
    };
    if (!texts.id.data) {
        return WEIR_OK;
    }
    return aws_credentials_set(lookup->found, "the environment", texts, lookup->error);
}

static weir_status from_web_identity(struct aws_lookup *lookup)
{
    const struct aws_config *config = &lookup->config;
    struct aws_role role = {
        .arn = aws_config_value(config, "AWS_ROLE_ARN", "role_arn"),
        .session_name = aws_config_value(config, "AWS_ROLE_SESSION_NAME", "role_session_name"),
        .token_file = system_variable("AWS_WEB_IDENTITY_TOKEN_FILE"),
    };
    if (!role.token_file) {
        return WEIR_OK;
    }
    if (!role.arn) {
        return error_set(lookup->error, WEIR_INVALID,
                         "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN beside it");
    }
    return aws_assume_role(lookup, &role);
}

/* The profile to export is the chosen one: that of a role's source is another identity. */
static weir_status needs_a_person(struct aws_lookup *lookup, const char *profile, const char *what)
{
    return error_set(lookup->error, WEIR_UNSUPPORTED,
                     "AWS profile \"%s\" uses %s, which Weir leaves to the AWS CLI: sign in with "
                     "that, and set AWS_PROFILE to a new profile that has the line "
                     "\"credential_process = aws configure export-credentials --profile %s\"",
                     profile, what, lookup->config.profile);
}

/* A profile's keys or its command, whatever role it may name. */
static weir_status from_own_keys(struct aws_lookup *lookup, const char *profile)
{
    char origin[160];
    if (value_in(lookup, profile, "aws_access_key_id")) {
        const char *token = value_in(lookup, profile, "aws_session_token");
        struct aws_credential_texts texts = {
            .id = bytes_of(value_in(lookup, profile, "aws_access_key_id")),
            .secret = bytes_of(value_in(lookup, profile, "aws_secret_access_key")),
            .token = bytes_of(token ? token : value_in(lookup, profile, "aws_security_token")),
        };
        snprintf(origin, sizeof origin, "profile \"%s\"", profile);
        return aws_credentials_set(lookup->found, origin, texts, lookup->error);
    }
    const char *command = value_in(lookup, profile, "credential_process");
    if (command) {
        snprintf(origin, sizeof origin, "the credential_process of profile \"%s\"", profile);
        return aws_run_process(lookup, origin, command);
    }
    if (value_in(lookup, profile, "sso_session") || value_in(lookup, profile, "sso_start_url")) {
        return needs_a_person(lookup, profile, "SSO");
    }
    if (value_in(lookup, profile, "login_session")) {
        return needs_a_person(lookup, profile, "a console login");
    }
    return WEIR_OK;
}

static weir_status from_named_source(struct aws_lookup *lookup, const char *profile)
{
    weir_bytes source = bytes_of(value_in(lookup, profile, "credential_source"));
    if (bytes_is_word(source, "Environment")) {
        return from_environment(lookup);
    }
    if (bytes_is_word(source, "EcsContainer")) {
        return aws_ask_container(lookup);
    }
    if (bytes_is_word(source, "Ec2InstanceMetadata")) {
        return aws_ask_instance(lookup);
    }
    return error_set(lookup->error, WEIR_INVALID,
                     "AWS profile \"%s\" has a role_arn, so it needs a source_profile, a "
                     "web_identity_token_file, or a credential_source of Environment, "
                     "EcsContainer or Ec2InstanceMetadata",
                     profile);
}

static weir_status from_role(struct aws_lookup *lookup, const char *profile, int depth);

/* A source's own keys come before its role, which lets a profile be its own source. */
static weir_status from_role_source(struct aws_lookup *lookup, const char *profile, int depth)
{
    const char *source = value_in(lookup, profile, "source_profile");
    if (!source) {
        return from_named_source(lookup, profile);
    }
    if (value_in(lookup, source, "role_arn") && !value_in(lookup, source, "aws_access_key_id")) {
        return from_role(lookup, source, depth + 1);
    }
    return from_own_keys(lookup, source);
}

static weir_status from_role(struct aws_lookup *lookup, const char *profile, int depth)
{
    struct aws_role role = {
        .arn = value_in(lookup, profile, "role_arn"),
        .session_name = value_in(lookup, profile, "role_session_name"),
        .external_id = value_in(lookup, profile, "external_id"),
        .duration = value_in(lookup, profile, "duration_seconds"),
        .token_file = value_in(lookup, profile, "web_identity_token_file"),
    };
    if (depth == MAX_ROLES) {
        return error_set(lookup->error, WEIR_INVALID,
                         "the source_profile of AWS profile \"%s\" leads in a circle, or through "
                         "more than %d roles",
                         lookup->config.profile, MAX_ROLES);
    }
    if (value_in(lookup, profile, "mfa_serial")) {
        return needs_a_person(lookup, profile, "an MFA code");
    }
    weir_status status = role.token_file ? WEIR_OK : from_role_source(lookup, profile, depth);
    if (status == WEIR_OK && !role.token_file && !lookup->found->id) {
        const char *source = value_in(lookup, profile, "source_profile");
        return error_set(lookup->error, WEIR_NOT_FOUND,
                         "AWS profile \"%s\" cannot assume its role: its source, %s, has no "
                         "credentials",
                         profile, source ? source : value_in(lookup, profile, "credential_source"));
    }
    return status == WEIR_OK ? aws_assume_role(lookup, &role) : status;
}

static weir_status from_profile_role(struct aws_lookup *lookup)
{
    const char *profile = lookup->config.profile;
    bool has_source = value_in(lookup, profile, "source_profile") ||
                      value_in(lookup, profile, "credential_source");
    bool has_role = value_in(lookup, profile, "role_arn");
    return has_role && has_source ? from_role(lookup, profile, 0) : WEIR_OK;
}

static weir_status from_profile(struct aws_lookup *lookup)
{
    const char *profile = lookup->config.profile;
    return value_in(lookup, profile, "role_arn") ? from_role(lookup, profile, 0)
                                                 : from_own_keys(lookup, profile);
}

static weir_status walk(struct aws_lookup *lookup)
{
    static weir_status (*const providers[])(struct aws_lookup *) = {
        [AWS_ENVIRONMENT] = from_environment,   [AWS_PROFILE_ROLE] = from_profile_role,
        [AWS_WEB_IDENTITY] = from_web_identity, [AWS_PROFILE] = from_profile,
        [AWS_CONTAINER] = aws_ask_container,    [AWS_INSTANCE] = aws_ask_instance,
    };
    enum aws_provider only = lookup->search->provider;
    for (enum aws_provider at = AWS_ENVIRONMENT; at <= AWS_INSTANCE; at++) {
        if (only != AWS_ANY_PROVIDER && only != at) {
            continue;
        }
        weir_status status = providers[at](lookup);
        if (status != WEIR_OK) {
            return status;
        }
        if (lookup->found->id) {
            lookup->search->provider = at;
            return WEIR_OK;
        }
    }
    return error_set(lookup->error, WEIR_DENIED,
                     "found no AWS credentials in the environment, in profile \"%s\", or from a "
                     "container's or an instance's role; set AWS_PROFILE, or AWS_ACCESS_KEY_ID "
                     "and AWS_SECRET_ACCESS_KEY",
                     lookup->config.profile);
}

weir_status aws_find_credentials(struct aws_search *search, struct aws_credentials *found,
                                 weir_error *error)
{
    assert(!found->id);
    struct aws_lookup lookup = {.search = search, .found = found, .error = error};
    weir_status status = aws_config_load(&lookup.config, error);
    if (status == WEIR_OK) {
        status = walk(&lookup);
    }
    if (status != WEIR_OK) {
        aws_credentials_free(found);
    }
    aws_config_free(&lookup.config);
    return status;
}
