/* Lets a test drive a weir_stream. The arguments are OPTION=VALUE. Opening, and then each line of
 * standard input, is answered with one JSON object that has a "status":
 *
 *   request COUNT                next MILLIS             settle NUMBER VERDICT [DELAY_MILLIS]
 *   readable MILLIS              stats                   cancel [AFTER_MILLIS, on another thread]
 *   share THREADS COUNT          body NUMBER             close
 *   pause                        resume                  set OPTION VALUE
 *
 * `next` gives each message a number. `share` has that many threads take and acknowledge COUNT
 * messages between them, each asking for one at a time. */
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <weir/stream.h>

#include "base/json.h"

#define MAX_TAKEN 100000
#define MAX_THREADS 16

static weir_stream *stream;
static weir_message *taken[MAX_TAKEN];
static size_t taken_count;
static struct buffer members; /* of the answer, after its status */

static pthread_mutex_t members_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_llong unshared;
static pthread_t canceller;
static int cancel_after = -1;

static void answer(weir_status status, const weir_error *error)
{
    static const char *const names[] = {"ok", "timeout", "closed",    "invalid",    "no_memory",
                                        "io", "denied",  "not_found", "unsupported"};
    if (status != WEIR_OK) {
        buffer_add_text(&members, ",\"error\":");
        json_write_string(&members, bytes_of(error->message));
    }
    printf("{\"status\":\"%s\"%s}\n", names[status], buffer_bytes(&members).data);
    fflush(stdout);
    buffer_clear(&members);
}

static void add_bytes(const char *name, weir_bytes bytes)
{
    buffer_format(&members, ",\"%s\":", name);
    json_write_string(&members, bytes);
}

static weir_status next(uint64_t millis, weir_error *error)
{
    weir_message *message;
    weir_status status = weir_stream_next(stream, &message, WEIR_MILLIS((int64_t)millis), error);
    if (status != WEIR_OK) {
        return status;
    }
    buffer_format(&members, ",\"number\":%zu,\"attempt\":%" PRIu32 ",\"attributes\":{", taken_count,
                  weir_message_attempt(message));
    weir_bytes name;
    weir_bytes value;
    for (size_t i = 0; weir_message_attribute_at(message, i, &name, &value); i++) {
        buffer_add_text(&members, i > 0 ? "," : "");
        json_write_string(&members, name);
        buffer_add_char(&members, ':');
        json_write_string(&members, value);
    }
    buffer_add_char(&members, '}');
    add_bytes("id", weir_message_id(message));
    add_bytes("key", weir_message_key(message));
    add_bytes("body", weir_message_body(message));
    taken[taken_count++ % MAX_TAKEN] = message;
    return WEIR_OK;
}

static weir_status settle(weir_message *message, const char *word, const char *delay,
                          weir_error *error)
{
    static const char *const words[] = {"ack", "retry", "reject", "busy"};
    weir_verdict verdict = 0;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        verdict = strcmp(word, words[i]) == 0 ? (weir_verdict)(WEIR_ACK + i) : verdict;
    }
    if (*delay) {
        weir_message_set_delay(message, WEIR_MILLIS(strtol(delay, NULL, 10)));
    }
    weir_bytes id = weir_message_id(message);
    weir_message_set_result(message, id.data, id.size);
    if (verdict != WEIR_ACK) {
        weir_message_set_reason(message, "the reader said so");
    }
    return weir_stream_settle(stream, message, verdict, error);
}

static void add_stats(void)
{
    weir_stats stats = {.size = sizeof stats};
    weir_stream_stats(stream, &stats);
    buffer_format(&members,
                  ",\"fetches\":%" PRIu64 ",\"fetch_errors\":%" PRIu64 ",\"fetched\":%" PRIu64
                  ",\"acked\":%" PRIu64 ",\"rejected\":%" PRIu64 ",\"returned\":%" PRIu64
                  ",\"renewed\":%" PRIu64 ",\"held\":%" PRIu32 ",\"held_bytes\":%" PRIu64,
                  stats.fetches, stats.fetch_errors, stats.fetched, stats.acked, stats.rejected,
                  stats.returned, stats.renewed, stats.held, stats.held_bytes);
    add_bytes("hold", bytes_of(weir_hold_name(stats.hold)));
}

static void *take_a_share(void *unused)
{
    weir_message *message;
    while (atomic_fetch_sub(&unshared, 1) > 0 && weir_stream_request(stream, 1, NULL) == WEIR_OK &&
           weir_stream_next(stream, &message, WEIR_SECONDS(60), NULL) == WEIR_OK) {
        pthread_mutex_lock(&members_mutex);
        buffer_add_text(&members, members.data[members.size - 1] == '[' ? "" : ",");
        json_write_string(&members, weir_message_body(message));
        pthread_mutex_unlock(&members_mutex);
        weir_stream_settle(stream, message, WEIR_ACK, NULL);
    }
    return unused;
}

static void share(size_t threads, long long count)
{
    pthread_t readers[MAX_THREADS];
    unshared = count;
    buffer_add_text(&members, ",\"bodies\":[");
    for (size_t i = 0; i < threads; i++) {
        pthread_create(&readers[i], NULL, take_a_share, NULL);
    }
    for (size_t i = 0; i < threads; i++) {
        pthread_join(readers[i], NULL);
    }
    buffer_add_char(&members, ']');
}

static void *cancel_later(void *unused)
{
    poll(NULL, 0, cancel_after);
    weir_stream_cancel(stream);
    return unused;
}

static weir_status obey(const char *line, weir_error *error)
{
    char verb[16] = "";
    char first[24] = "";
    char second[24] = "";
    char third[24] = "";
    sscanf(line, "%15s %23s %23s %23s", verb, first, second, third);
    uint64_t number = strtoull(first, NULL, 10);
    if (strcmp(verb, "request") == 0) {
        return weir_stream_request(stream, number, error);
    }
    if (strcmp(verb, "next") == 0) {
        return next(number, error);
    }
    if (strcmp(verb, "settle") == 0) {
        return settle(taken[number % MAX_TAKEN], second, third, error);
    }
    if (strcmp(verb, "readable") == 0) {
        struct pollfd readable = {.fd = weir_stream_fd(stream), .events = POLLIN};
        return poll(&readable, 1, (int)number) > 0 ? WEIR_OK : WEIR_TIMEOUT;
    }
    if (strcmp(verb, "pause") == 0) {
        return weir_stream_pause(stream, NULL, error);
    }
    if (strcmp(verb, "resume") == 0) {
        return weir_stream_resume(stream, NULL, error);
    }
    if (strcmp(verb, "set") == 0) {
        return weir_stream_set(stream, first, second, error);
    }
    if (strcmp(verb, "body") == 0) {
        add_bytes("body", weir_message_body(taken[number % MAX_TAKEN]));
    } else if (strcmp(verb, "stats") == 0) {
        add_stats();
    } else if (strcmp(verb, "share") == 0) {
        share(MIN(number, MAX_THREADS), strtoll(second, NULL, 10));
    } else if (strcmp(verb, "cancel") == 0 && *first) {
        cancel_after = (int)number;
        pthread_create(&canceller, NULL, cancel_later, NULL);
    } else if (strcmp(verb, "cancel") == 0) {
        weir_stream_cancel(stream);
    } else {
        return WEIR_UNSUPPORTED;
    }
    return WEIR_OK;
}

static void print_log(weir_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    fprintf(stderr, "%s\n", line);
}

static weir_status open_stream(char **options, weir_error *error)
{
    weir_config *config = weir_config_new();
    weir_status status = weir_config_set_logger(config, print_log, NULL, error);
    for (; *options && status == WEIR_OK; options++) {
        const char *name = strsep(options, "=");
        status = weir_config_set(config, name, *options, error);
    }
    if (status == WEIR_OK) {
        status = weir_stream_open(&stream, config, error);
    }
    weir_config_free(config);
    return status;
}

int main(int argc, char **argv)
{
    (void)argc;
    weir_error error = {0};
    weir_status opened = open_stream(argv + 1, &error);
    answer(opened, &error);
    if (opened == WEIR_OK) {
        for (char line[128]; fgets(line, sizeof line, stdin) && strcmp(line, "close\n") != 0;) {
            error = (weir_error){0};
            answer(obey(line, &error), &error);
        }
        if (cancel_after >= 0) {
            pthread_join(canceller, NULL);
        }
        answer(weir_stream_close(stream, &error), &error);
    }
    buffer_free(&members);
    return 0;
}
