/* Options from WEIR_* variables. Others use that prefix too: a command that Weir runs gets
 * WEIR_MESSAGE_ID, and Kubernetes gives a service named weir WEIR_PORT. So a variable that names no
 * option is an error only if it is all but certainly a typing error. */
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "config/config.h"
#include "config/option.h"

#define PREFIX "WEIR_"
#define MAX_NAME_SIZE 128

/* Whether Kubernetes made it, for a Service with a name such as weir or weir-kafka-bootstrap. */
static bool describes_a_service(const char *variable)
{
    static const char *const patterns[] = {
        "*_SERVICE_HOST", "*_SERVICE_PORT_*",   "*_PORT",
        "*_PORT_[0-9]*",  PREFIX "KAFKA_PORT*", PREFIX "KAFKA_SERVICE_*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], variable, 0) == 0) {
            return true;
        }
    }
    return false;
}

/* Docker's --env-file keeps the quotes that a shell would remove. In a name, SQL or a Kafka
 * property they may be meant. */
static weir_bytes without_quotes(const struct option *option, weir_bytes value)
{
    bool is_free_text = option->type == TYPE_PROPERTY ||
                        (option->type == TYPE_TEXT && strcmp(option->about.value, "ADDRESS") != 0);
    weir_bytes text = bytes_trim(value);
    if (is_free_text || text.size < 2 || !strchr("\"'", text.data[0]) ||
        text.data[text.size - 1] != text.data[0]) {
        return value;
    }
    return (weir_bytes){text.data + 1, text.size - 2};
}

/* KAFKA_CLIENT_ID is kafka.client.id, and KAFKA_LOG__LEVEL is kafka.log_level. */
static void name_option(char *out, const char *variable)
{
    const char *of_sink = after_prefix(variable, "SINK_");
    const char *kafka = of_sink ? of_sink : variable;
    bool dotted = after_prefix(kafka, "KAFKA_");
    for (const char *at = variable; *at; at++) {
        if (dotted && at > kafka && at[0] == '_') {
            bool doubled = at[1] == '_';
            *out++ = doubled ? '_' : '.';
            at += doubled;
        } else {
            *out++ = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
        }
    }
    *out = '\0';
}

static weir_status refuse_typing_error(const char *variable, const char *name, weir_error *error)
{
    size_t distance;
    const struct option *meant = option_nearest(name, &distance);
    if (!meant || meant->type == TYPE_PROPERTY || distance > (strlen(name) + 1) / 7) {
        return WEIR_OK;
    }
    char spelled[MAX_NAME_SIZE] = {0};
    for (size_t i = 0; meant->about.name[i]; i++) {
        char c = meant->about.name[i];
        spelled[i] = (char)(c == '-' ? '_' : c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c);
    }
    return error_set(error, WEIR_INVALID,
                     "%s: no such option; did you mean " PREFIX "%s? If not, unset it", variable,
                     spelled);
}

static weir_status set_expanding(weir_config *config, const char *variable, const char *option,
                                 weir_bytes value, weir_error *error)
{
    struct buffer text = {0};
    buffer_add(&text, value);
    weir_status status = text.failed
                             ? error_no_memory(error)
                             : weir_config_set_from(config, variable, option, text.data, error);
    buffer_free(&text);
    return status;
}

/* A value a line. */
static weir_status set_each(weir_config *config, const char *variable, const char *option,
                            weir_bytes lines, weir_error *error)
{
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && lines.data) {
        weir_bytes line = bytes_trim(bytes_cut(&lines, '\n'));
        if (line.size > 0) {
            status = set_expanding(config, variable, option, line, error);
        }
    }
    return status;
}

static weir_status read_variable(weir_config *config, const char *entry, weir_error *error)
{
    weir_bytes value = bytes_of(entry);
    weir_bytes before = bytes_cut(&value, '=');
    if (before.size >= MAX_NAME_SIZE || bytes_trim(value).size == 0) {
        return WEIR_OK;
    }
    char variable[MAX_NAME_SIZE];
    char name[MAX_NAME_SIZE];
    snprintf(variable, sizeof variable, "%.*s", (int)before.size, before.data);
    if (describes_a_service(variable)) {
        return WEIR_OK;
    }
    name_option(name, variable + strlen(PREFIX));

    const struct option *option = option_find(name);
    if (!option) {
        return refuse_typing_error(variable, name, error);
    }
    value = without_quotes(option, value);
    if (bytes_trim(value).size == 0) {
        return WEIR_OK;
    }
    if (option->type == TYPE_HEADER || option->type == TYPE_LIST) {
        return set_each(config, variable, name, value, error);
    }
    if (option->expands) {
        return set_expanding(config, variable, name, value, error);
    }
    return config_assign(config, variable, name, value, error);
}

weir_status weir_config_read_environment(weir_config *config, weir_error *error)
{
    weir_status status = WEIR_OK;
    for (char **entry = environ; status == WEIR_OK && entry && *entry; entry++) {
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0) {
            status = read_variable(config, *entry, error);
        }
    }
    return status;
}
