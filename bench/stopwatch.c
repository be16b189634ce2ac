/* stopwatch FILE RATE prints when each line reaches a handler, in nanoseconds. */
#include <inttypes.h>
#include <stdio.h>
#include <weir/weir.h>

#include "io/clock.h"

static weir_verdict note_time(weir_message *message, void *user)
{
    (void)message;
    (void)user;
    printf("%" PRId64 "\n", clock_now());
    return WEIR_ACK;
}

int main(int argc, char **argv)
{
    weir_error error = {WEIR_INVALID, "usage: stopwatch FILE RATE"};
    weir_config *config = weir_config_new();
    weir_consumer *consumer;
    bool fine = argc == 3 && weir_config_set(config, "source", argv[1], &error) == WEIR_OK &&
                weir_config_set(config, "rate", argv[2], &error) == WEIR_OK &&
                weir_config_set_handler(config, note_time, NULL, &error) == WEIR_OK &&
                weir_consumer_open(&consumer, config, &error) == WEIR_OK;
    weir_config_free(config);
    if (fine) {
        fine = weir_consumer_run(consumer, &error) == WEIR_OK;
        weir_consumer_free(consumer);
    }
    if (!fine) {
        fprintf(stderr, "%s\n", error.message);
    }
    return fine ? 0 : 1;
}
