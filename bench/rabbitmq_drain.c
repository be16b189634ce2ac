/* rabbitmq_drain bare|handler PORT QUEUE COUNT: takes that many messages and does nothing with
 * them. `bare` is the loop of rabbitmq-c's own documentation, with a prefetch of 300. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

#if WEIR_WITH_RABBITMQ
#include <amqp_tcp_socket.h>

static bool drain_bare(int port, const char *queue, long count)
{
    amqp_connection_state_t state = amqp_new_connection();
    bool ok = amqp_socket_open(amqp_tcp_socket_new(state), "127.0.0.1", port) == AMQP_STATUS_OK &&
              amqp_login(state, "/", 0, AMQP_DEFAULT_FRAME_SIZE, 30, AMQP_SASL_METHOD_PLAIN,
                         "guest", "guest")
                      .reply_type == AMQP_RESPONSE_NORMAL &&
              amqp_channel_open(state, 1) && amqp_basic_qos(state, 1, 0, 300, false) &&
              amqp_basic_consume(state, 1, amqp_cstring_bytes(queue), amqp_empty_bytes, false,
                                 false, false, amqp_empty_table);
    for (long i = 0; ok && i < count; i++) {
        amqp_envelope_t envelope;
        amqp_maybe_release_buffers(state);
        ok = amqp_consume_message(state, &envelope, NULL, 0).reply_type == AMQP_RESPONSE_NORMAL;
        if (ok) {
            ok = amqp_basic_ack(state, 1, envelope.delivery_tag, false) == AMQP_STATUS_OK;
            amqp_destroy_envelope(&envelope);
        }
    }
    amqp_connection_close(state, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(state);
    return ok;
}
#else
#define drain_bare(port, queue, count) false
#endif

static weir_verdict handle(weir_message *message, void *user)
{
    (void)message;
    (void)user;
    return WEIR_ACK;
}

static bool drain_with_weir(const char *port, const char *queue, const char *count)
{
    char source[400];
    snprintf(source, sizeof source, "amqp://127.0.0.1:%s?queue=%s", port, queue);
    weir_error error = {.message = "out of memory"};
    weir_config *config = weir_config_new();
    weir_consumer *consumer = NULL;
    bool failed = !config || weir_config_set(config, "source", source, &error) ||
                  weir_config_set(config, "max-messages", count, &error) ||
                  weir_config_set_handler(config, handle, NULL, &error) ||
                  weir_consumer_open(&consumer, config, &error) ||
                  weir_consumer_run(consumer, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    weir_consumer_free(consumer);
    weir_config_free(config);
    return !failed;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: rabbitmq_drain bare|handler PORT QUEUE COUNT\n");
        return 2;
    }
    if (strcmp(argv[1], "bare") == 0) {
        return !drain_bare((int)strtol(argv[2], NULL, 10), argv[3], strtol(argv[4], NULL, 10));
    }
    return !drain_with_weir(argv[2], argv[3], argv[4]);
}
