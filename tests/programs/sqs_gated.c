/* sqs_gated SOURCE LIMIT: a consumer with a gate of the user's own, behind a throughput gate.
 * Each line of standard input is that gate's new limit for one fetch. No handler finishes before
 * the input ends, so no release can prompt a fetch. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <weir/weir.h>

static weir_error error;
static atomic_uint limit;
static atomic_bool input_ended;

static void must(weir_status status)
{
    if (status != WEIR_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static uint32_t grant_up_to_limit(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    (void)self;
    (void)now;
    (void)retry_at;
    uint32_t max = atomic_load(&limit);
    if (max == 0) {
        puts("refused");
    }
    return amount < max ? amount : max;
}

static void ignore_release(void *self, uint32_t amount, weir_release_reason reason)
{
    (void)self;
    (void)amount;
    (void)reason;
}

static weir_verdict wait_for_the_end(weir_message *message, void *user)
{
    (void)message;
    (void)user;
    while (!atomic_load(&input_ended)) {
        usleep(10000);
    }
    return WEIR_ACK;
}

static void *run(void *consumer)
{
    must(weir_consumer_run(consumer, &error));
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    limit = (unsigned)strtoul(argv[2], NULL, 10);
    weir_gate_ops ops = {sizeof ops, grant_up_to_limit, ignore_release, NULL, NULL};
    weir_gate *throughput;
    weir_gate *own;
    weir_config *config = weir_config_new();
    must(weir_gate_new_throughput(&throughput, 10, &error));
    must(weir_gate_new(&own, "own", &ops, NULL, &error));
    must(weir_config_add_gate(config, throughput, &error));
    must(weir_config_add_gate(config, own, &error));
    must(weir_config_set(config, "source", argv[1], &error));
    must(weir_config_set(config, "concurrency", "20", &error));
    must(weir_config_set(config, "poll-time", "1s", &error));
    must(weir_config_set(config, "max-wait", "1h", &error));
    must(weir_config_set_handler(config, wait_for_the_end, NULL, &error));
    weir_consumer *consumer;
    must(weir_consumer_open(&consumer, config, &error));
    weir_config_free(config);

    pthread_t thread;
    if (pthread_create(&thread, NULL, run, consumer) != 0) {
        return 1;
    }
    for (char line[20]; fgets(line, sizeof line, stdin);) {
        limit = (unsigned)strtoul(line, NULL, 10);
        weir_gate_wake(own);
        printf("limit %s", line);
    }
    input_ended = true;
    weir_consumer_stop(consumer);
    pthread_join(thread, NULL);
    weir_consumer_free(consumer);
    weir_gate_unref(own);
    weir_gate_unref(throughput);
    return 0;
}
