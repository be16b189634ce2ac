/* A program with a consumer in it: embedder SCENE OPTION=VALUE... Its handler prints each body and
 * attempt, and does what the body says. It ends by printing the result. The scenes are
 *
 *   plain     nothing else
 *   stopped   the stop comes before the run
 *   gate      a gate of its own, to which each line of standard input adds that many permits
 *   limiter   a limiter of five credits, of which the program takes two for itself */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weir/weir.h>

static weir_consumer *consumer;
static weir_gate *gate;
static atomic_uint allowance, processed;
static weir_error error;

static void must(weir_status status)
{
    if (status != WEIR_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static weir_verdict obey(weir_message *message, void *user)
{
    (void)user;
    const char *body = weir_message_body(message).data;
    printf("%s %" PRIu32 "\n", body, weir_message_attempt(message));
    if (strcmp(body, "hang") == 0) {
        while (!weir_message_cancelled(message)) {
            usleep(1000);
        }
        usleep(50000);
        puts("hang returns");
        return WEIR_RETRY;
    }
    if (strcmp(body, "reject") == 0) {
        weir_message_set_reason(message, "first line\nsecond line");
        return WEIR_REJECT;
    }
    if (strcmp(body, "stop") == 0) {
        weir_consumer_stop(consumer);
        usleep(100000);
    }
    if (strcmp(body, "flaky") == 0 && weir_message_attempt(message) == 1) {
        weir_message_set_delay(message, WEIR_MILLIS(1));
        return WEIR_RETRY;
    }
    return strcmp(body, "zero") == 0 ? (weir_verdict)0 : WEIR_ACK;
}

static uint32_t grant(void *self, uint32_t amount, weir_time now, weir_time *retry_at)
{
    (void)self;
    (void)now;
    *retry_at = WEIR_FOREVER;
    unsigned left = allowance;
    uint32_t granted = amount < left ? amount : left;
    allowance -= granted;
    return granted;
}

static void take_back(void *self, uint32_t amount, weir_release_reason reason)
{
    (void)self;
    *(reason == WEIR_PROCESSED ? &processed : &allowance) += amount;
}

static void *raise_allowance(void *unused)
{
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        allowance += (unsigned)strtoul(line, NULL, 10);
        weir_gate_wake(gate);
    }
    weir_consumer_stop(consumer);
    return unused;
}

static weir_config *configure(const char *scene, char **options)
{
    weir_config *config = weir_config_new();
    for (; *options; options++) {
        const char *name = strsep(options, "=");
        must(weir_config_set(config, name, *options, &error));
    }
    must(weir_config_set_handler(config, obey, NULL, &error));
    if (strcmp(scene, "gate") == 0) {
        weir_gate_ops ops = {.size = sizeof ops, .request = grant, .release = take_back};
        must(weir_gate_new(&gate, "allowance", &ops, NULL, &error));
        must(weir_config_add_gate(config, gate, &error));
    } else if (strcmp(scene, "limiter") == 0) {
        weir_limiter *limiter;
        must(weir_limiter_new(&limiter, "1/h burst 5", &error));
        must(weir_limiter_acquire(limiter, 2, 0, NULL, &error));
        must(weir_config_set_limiter(config, limiter, &error));
        weir_limiter_unref(limiter);
    }
    return config;
}

static void on_terminate(int number)
{
    (void)number;
    weir_consumer_stop(consumer); /* NOLINT(bugprone-signal-handler): it is made for this */
}

int main(int argc, char **argv)
{
    (void)argc;
    setvbuf(stdout, NULL, _IOLBF, 0);
    weir_config *config = configure(argv[1], argv + 2);
    must(weir_consumer_open(&consumer, config, &error));
    weir_config_free(config);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_terminate}, NULL);
    pthread_t raiser = 0;
    if (gate) {
        pthread_create(&raiser, NULL, raise_allowance, NULL);
    } else if (strcmp(argv[1], "stopped") == 0) {
        weir_consumer_stop(consumer);
    }
    must(weir_consumer_run(consumer, &error));
    if (gate) {
        pthread_join(raiser, NULL);
        printf("%u processed, %u left\n", processed, allowance);
    }
    weir_stats stats = {.size = sizeof stats + 8}; /* as a later header would have it */
    weir_consumer_stats(consumer, &stats);
    must(stats.size == sizeof stats ? WEIR_OK : WEIR_INVALID);
    printf("%" PRIu64 " fetched, %" PRIu64 " acked, %" PRIu64 " rejected\n", stats.fetched,
           stats.acked, stats.rejected);
    weir_consumer_free(consumer);
    weir_gate_unref(gate);
    return 0;
}
