/* Logins that cannot work, for which librdkafka or the broker would name the wrong cause. */
#include "base/error.h"

#if WEIR_WITH_KAFKA

#include "client/kafka/client.h"

#define FIRST_VERSION_WITH_RIGHT_SCRAM 0x020601ff
#define NO_IAM                                                                                     \
    "Weir cannot log in to Amazon MSK with IAM: use the cluster's SASL/SCRAM listener (port "      \
    "9096) or its TLS one (port 9094)"

static bool uses_mechanism(const rd_kafka_conf_t *conf, const char *prefix)
{
    return kafka_conf_starts_with(conf, "security.protocol", "sasl") &&
           kafka_conf_starts_with(conf, "sasl.mechanisms", prefix);
}

static bool has_token_source(const rd_kafka_conf_t *conf)
{
    size_t plugins_size = 0;
    rd_kafka_conf_get(conf, "plugin.library.paths", NULL, &plugins_size);
    return plugins_size > 1 || kafka_conf_starts_with(conf, "sasl.oauthbearer.method", "oidc") ||
           kafka_conf_starts_with(conf, "enable.sasl.oauthbearer.unsecure.jwt", "true");
}

weir_status kafka_login_check_option(const char *option, weir_error *error)
{
    bool names_iam = strstr(option, "=AWS_MSK_IAM") || strstr(option, "software.amazon.msk.");
    return names_iam ? error_set(error, WEIR_INVALID, NO_IAM) : WEIR_OK;
}

weir_status kafka_login_check(const rd_kafka_conf_t *conf, const struct kafka_role *role,
                              const char *brokers, weir_error *error)
{
    bool oauth = uses_mechanism(conf, "OAUTHBEARER");
    if (oauth && has_token_source(conf)) {
        return WEIR_OK;
    }
    if (strstr(brokers, ".amazonaws.com:9098") || strstr(brokers, ".amazonaws.com:9198")) {
        return error_set(error, WEIR_INVALID, "that port takes only IAM, and " NO_IAM);
    }
    if (oauth) {
        return error_set(error, WEIR_INVALID,
                         "OAUTHBEARER has no way to get a token: set %ssasl.oauthbearer.method "
                         "to oidc, with a token endpoint and a client's id and secret. " NO_IAM,
                         role->prefix);
    }
    return WEIR_OK;
}

void kafka_login_advise(rd_kafka_t *client, weir_error *failure)
{
    if (strstr(failure->message, "AWS_MSK_IAM")) {
        error_format(failure, failure->status, NO_IAM ". %s", failure->message);
    } else if (uses_mechanism(rd_kafka_conf(client), "SCRAM") &&
               rd_kafka_version() < FIRST_VERSION_WITH_RIGHT_SCRAM) {
        error_format(failure, failure->status,
                     "Kafka 4 refuses SCRAM from librdkafka %s even with the right password: use "
                     "librdkafka 2.6.1 or later, or another mechanism. %s",
                     rd_kafka_version_str(), failure->message);
    }
}

#endif
