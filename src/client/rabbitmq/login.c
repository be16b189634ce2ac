/* What blocks while a connection is made, and the words for its failures. */
#include "base/error.h"

#if WEIR_WITH_RABBITMQ

#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/x509.h>
#include <stdlib.h>

#include "client/rabbitmq/connection.h"
#include "io/certificates.h"

#define REPLY_TIMEOUT_SECONDS 10
#define MAX_CHANNELS 1
#define FAILED (-1) /* a status, for a failure that has filled in the fault */

void rabbitmq_note_status(struct rabbitmq *connection, int status)
{
    weir_error *error = &connection->fault.error;
    const char *label = connection->address->label;
    if (error->status != WEIR_OK) {
        return;
    }
    if (status == AMQP_STATUS_NO_MEMORY) {
        error_no_memory(error);
    } else if (status == AMQP_STATUS_SSL_PEER_VERIFY_FAILED ||
               status == AMQP_STATUS_SSL_HOSTNAME_VERIFY_FAILED) {
        error_format(error, WEIR_DENIED,
                     "%s: its certificate is not trusted, or is for another name (%s); for a "
                     "private authority add cacertfile=PATH to the address",
                     label, amqp_error_string2(status));
    } else if (status == AMQP_STATUS_SOCKET_ERROR && connection->socket < 0) {
        error_format(error, WEIR_IO, "%s: cannot connect", label);
    } else {
        error_format(error, WEIR_IO, "%s: %s", label, amqp_error_string2(status));
    }
}

bool rabbitmq_note_close(struct rabbitmq *connection, const amqp_method_t *method)
{
    struct rabbitmq_fault *fault = &connection->fault;
    weir_bytes text;
    if (method->id == AMQP_CHANNEL_CLOSE_METHOD) {
        const amqp_channel_close_t *close = method->decoded;
        fault->code = close->reply_code;
        text = from_amqp(close->reply_text);
    } else if (method->id == AMQP_CONNECTION_CLOSE_METHOD) {
        const amqp_connection_close_t *close = method->decoded;
        fault->code = close->reply_code;
        text = from_amqp(close->reply_text);
    } else {
        return false;
    }
    bool denied = fault->code == AMQP_ACCESS_REFUSED || fault->code == AMQP_NOT_ALLOWED;
    error_format(&fault->error, denied ? WEIR_DENIED : WEIR_IO, "%s: %.*s",
                 connection->address->label, (int)text.size, text.data);
    return true;
}

static int status_of(struct rabbitmq *connection, amqp_rpc_reply_t reply)
{
    if (reply.reply_type == AMQP_RESPONSE_NORMAL) {
        return AMQP_STATUS_OK;
    }
    if (reply.reply_type == AMQP_RESPONSE_LIBRARY_EXCEPTION) {
        return reply.library_error;
    }
    rabbitmq_note_close(connection, &reply.reply);
    return AMQP_STATUS_WRONG_METHOD;
}

int rabbitmq_call(struct rabbitmq *connection, amqp_method_number_t id, void *method,
                  amqp_method_number_t expected)
{
    amqp_method_number_t replies[] = {expected, 0};
    return status_of(connection,
                     amqp_simple_rpc(connection->state, RABBITMQ_CHANNEL, id, replies, method));
}

static int refuse_file(struct rabbitmq *connection, const char *what, const char *path)
{
    error_format(&connection->fault.error, WEIR_DENIED, "%s: cannot read %s from %s, as PEM",
                 connection->address->label, what, path);
    return FAILED;
}

static int set_up_tls(struct rabbitmq *connection, amqp_socket_t *socket)
{
    const struct rabbitmq_address *address = connection->address;
    const char *ca_file = address->ca_file;
    if (!ca_file) {
        ca_file = certificates_file(X509_get_default_cert_file());
    }
    if (amqp_ssl_socket_set_cacert(socket, ca_file) != AMQP_STATUS_OK) {
        return refuse_file(connection, "certificate authorities", ca_file);
    }
    const char *key_file = address->key_file ? address->key_file : address->cert_file;
    if (key_file &&
        amqp_ssl_socket_set_key(socket, address->cert_file, key_file) != AMQP_STATUS_OK) {
        return refuse_file(connection, "a certificate with its key", address->cert_file);
    }
    amqp_ssl_socket_set_verify_peer(socket, true);
    amqp_ssl_socket_set_verify_hostname(socket, true);
    return amqp_ssl_socket_set_ssl_versions(socket, AMQP_TLSv1_2, AMQP_TLSvLATEST);
}

static int open_socket(struct rabbitmq *connection)
{
    const struct rabbitmq_address *address = connection->address;
    amqp_connection_state_t state = connection->state;
    struct timeval timeout = {.tv_sec = REPLY_TIMEOUT_SECONDS};
    amqp_socket_t *socket =
        address->secure ? amqp_ssl_socket_new(state) : amqp_tcp_socket_new(state);
    if (!socket || amqp_set_rpc_timeout(state, &timeout) != AMQP_STATUS_OK) {
        return AMQP_STATUS_NO_MEMORY;
    }
    int status = address->secure ? set_up_tls(connection, socket) : AMQP_STATUS_OK;
    if (status == AMQP_STATUS_OK) {
        status = amqp_socket_open_noblock(socket, address->host, address->port, &timeout);
    }
    if (status != AMQP_STATUS_OK) {
        return status;
    }
    connection->socket = fcntl(amqp_get_sockfd(state), F_DUPFD_CLOEXEC, 0);
    if (connection->socket < 0) {
        error_system(&connection->fault.error, errno, "%s: cannot connect", address->label);
        return FAILED;
    }
    return AMQP_STATUS_OK;
}

static amqp_table_entry_t capability(const char *name)
{
    return (amqp_table_entry_t){.key = amqp_cstring_bytes(name),
                                .value = {.kind = AMQP_FIELD_KIND_BOOLEAN, .value.boolean = true}};
}

/* Without these capabilities, a deleted queue and a full broker would only fall silent. */
static int authenticate(struct rabbitmq *connection)
{
    const struct rabbitmq_address *address = connection->address;
    amqp_table_entry_t capabilities[] = {capability("consumer_cancel_notify"),
                                         capability("connection.blocked")};
    weir_bytes name = bytes_of(connection->name);
    amqp_table_entry_t entries[] = {
        {.key = amqp_cstring_bytes("capabilities"),
         .value = {.kind = AMQP_FIELD_KIND_TABLE,
                   .value.table = {.num_entries = COUNT_OF(capabilities),
                                   .entries = capabilities}}},
        {.key = amqp_cstring_bytes("connection_name"),
         .value = {.kind = AMQP_FIELD_KIND_UTF8,
                   .value.bytes = {.len = MIN(name.size, RABBITMQ_MAX_NAME),
                                   .bytes = (void *)name.data}}},
    };
    amqp_table_t properties = {.num_entries = COUNT_OF(entries), .entries = entries};
    return status_of(connection, amqp_login_with_properties(
                                     connection->state, address->vhost, MAX_CHANNELS,
                                     AMQP_DEFAULT_FRAME_SIZE, address->heartbeat, &properties,
                                     AMQP_SASL_METHOD_PLAIN, address->user, address->password));
}

int rabbitmq_log_in(struct rabbitmq *connection)
{
    connection->state = amqp_new_connection();
    int status = connection->state ? open_socket(connection) : AMQP_STATUS_NO_MEMORY;
    if (status == AMQP_STATUS_OK) {
        status = authenticate(connection);
    }
    if (status == AMQP_STATUS_OK) {
        amqp_channel_open_t open = {0};
        status =
            rabbitmq_call(connection, AMQP_CHANNEL_OPEN_METHOD, &open, AMQP_CHANNEL_OPEN_OK_METHOD);
    }
    return status == AMQP_STATUS_OK ? connection->events->prepare(connection) : status;
}

#endif
