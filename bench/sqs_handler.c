/* sqs_handler SOURCE CONCURRENCY: consumes until the queue is idle. A body that is a number is so
 * many milliseconds of work, whose start and end are printed. Any other body takes no work. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <weir/weir.h>

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static weir_verdict handle(weir_message *message, void *user)
{
    (void)user;
    unsigned long millis = strtoul(weir_message_body(message).data, NULL, 10);
    if (millis > 0) {
        double start = seconds();
        usleep((useconds_t)millis * 1000);
        printf("%.6f %.6f\n", start, seconds());
    }
    return WEIR_ACK;
}

int main(int argc, char **argv)
{
    weir_error error = {.message = "usage: sqs_handler SOURCE CONCURRENCY"};
    weir_config *config = weir_config_new();
    weir_consumer *consumer = NULL;
    bool failed = argc != 3 || !config || weir_config_set(config, "source", argv[1], &error) ||
                  weir_config_set(config, "concurrency", argv[2], &error) ||
                  weir_config_set(config, "until-idle", "1s", &error) ||
                  weir_config_set_handler(config, handle, NULL, &error) ||
                  weir_consumer_open(&consumer, config, &error) ||
                  weir_consumer_run(consumer, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    weir_consumer_free(consumer);
    weir_config_free(config);
    return failed;
}
