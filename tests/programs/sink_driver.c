/* A consumer whose handler does as the commands of tests/contract do:
 *
 *   sink_driver handler|batch OPTION VALUE...
 *
 * It answers busy while the file `down` exists, and waits while `hold` does; either way it makes
 * the file `met`. Otherwise it prints each body, which is also its result. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <weir/weir.h>

static weir_consumer *consumer;

static bool meets(const char *file)
{
    if (access(file, F_OK) != 0) {
        return false;
    }
    close(creat("met", 0644));
    return true;
}

static bool is_up(void)
{
    while (meets("hold")) {
        usleep(10000);
    }
    return !meets("down");
}

static weir_verdict handle(weir_message *message, void *user)
{
    (void)user;
    if (!is_up()) {
        return WEIR_BUSY;
    }
    weir_bytes body = weir_message_body(message);
    weir_message_set_result(message, body.data, body.size);
    puts(body.data);
    return WEIR_ACK;
}

static weir_verdict handle_batch(weir_batch *batch, void *user)
{
    (void)user;
    if (!is_up()) {
        return WEIR_BUSY;
    }
    for (size_t i = 0; i < weir_batch_size(batch); i++) {
        puts(weir_message_body(weir_batch_message(batch, i)).data);
    }
    return WEIR_ACK;
}

static void stop(int number)
{
    (void)number;
    weir_consumer_stop(consumer); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static weir_status open_consumer(int count, char **words, weir_error *error)
{
    weir_config *config = weir_config_new();
    weir_status status = strcmp(words[1], "batch") == 0
                             ? weir_config_set_batch_handler(config, handle_batch, NULL, error)
                             : weir_config_set_handler(config, handle, NULL, error);
    for (int i = 2; i + 1 < count && status == WEIR_OK; i += 2) {
        status = weir_config_set(config, words[i] + strlen("--"), words[i + 1], error);
    }
    if (status == WEIR_OK) {
        status = weir_consumer_open(&consumer, config, error);
    }
    weir_config_free(config);
    return status;
}

int main(int count, char **words)
{
    weir_error error;
    setvbuf(stdout, NULL, _IOLBF, 0);
    weir_status status = open_consumer(count, words, &error);
    if (status == WEIR_OK) {
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop, .sa_flags = SA_RESTART}, NULL);
        status = weir_consumer_run(consumer, &error);
        signal(SIGTERM, SIG_IGN);
        weir_consumer_free(consumer);
    }
    if (status != WEIR_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    return 0;
}
