/* pubsub_drain SOURCE COUNT: takes that many messages with a handler that does nothing. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <weir/weir.h>

static weir_consumer *consumer;
static atomic_long left;

static weir_verdict count_down(weir_message *message, void *user)
{
    (void)message;
    (void)user;
    if (atomic_fetch_sub(&left, 1) == 1) {
        weir_consumer_stop(consumer);
    }
    return WEIR_ACK;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: pubsub_drain SOURCE COUNT\n", stderr);
        return 2;
    }
    left = strtol(argv[2], NULL, 10);
    weir_error error = {WEIR_NO_MEMORY, "out of memory"};
    weir_config *config = weir_config_new();
    bool done = config && weir_config_set(config, "source", argv[1], &error) == WEIR_OK &&
                weir_config_set_handler(config, count_down, NULL, &error) == WEIR_OK &&
                weir_consumer_open(&consumer, config, &error) == WEIR_OK &&
                weir_consumer_run(consumer, &error) == WEIR_OK;
    if (!done) {
        fprintf(stderr, "%s\n", error.message);
    }
    weir_consumer_free(consumer);
    weir_config_free(config);
    return !done;
}
