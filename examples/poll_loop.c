/* A stream inside a program's own poll loop. Each press of Enter asks for one more message.
 *
 *     cc poll_loop.c -o poll_loop $(pkg-config --cflags --libs weir)
 *     ./poll_loop orders.jsonl
 *
 * It ends with the source, or when its input has ended and all that was asked for has come. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>
#include <weir/weir.h>

enum { KEYBOARD, STREAM };

/* Returns how many lines were typed. At the end of the input it takes it out of the poll. */
static uint64_t read_presses(struct pollfd *keyboard)
{
    char typed[256];
    ssize_t size = read(keyboard->fd, typed, sizeof typed);
    if (size <= 0) {
        keyboard->fd = -1;
    }
    uint64_t presses = 0;
    for (ssize_t i = 0; i < size; i++) {
        presses += typed[i] == '\n';
    }
    return presses;
}

static bool show(const weir_message *message)
{
    weir_bytes body = weir_message_body(message);
    return printf("%.*s\n", (int)body.size, body.data) >= 0 && fflush(stdout) == 0;
}

static bool serve(weir_stream *stream)
{
    struct pollfd watched[] = {[KEYBOARD] = {.fd = STDIN_FILENO, .events = POLLIN},
                               [STREAM] = {.fd = weir_stream_fd(stream), .events = POLLIN}};
    for (uint64_t owed = 0; watched[KEYBOARD].fd >= 0 || owed > 0;) {
        if (poll(watched, 2, -1) < 0 && errno != EINTR) {
            return false;
        }
        uint64_t presses = watched[KEYBOARD].revents ? read_presses(&watched[KEYBOARD]) : 0;
        if (presses > 0 && weir_stream_request(stream, presses, NULL) == WEIR_OK) {
            owed += presses;
        }
        weir_message *message;
        weir_error error;
        weir_status status = weir_stream_next(stream, &message, 0, &error); /* never waits */
        if (status == WEIR_OK) {
            if (!show(message)) {
                return false;
            }
            weir_stream_settle(stream, message, WEIR_ACK, NULL);
            owed--;
        } else if (status == WEIR_CLOSED) {
            break;
        } else if (status != WEIR_TIMEOUT) {
            fprintf(stderr, "%s\n", error.message); /* the demand stands, so just read on */
        }
    }
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s SOURCE\n", argv[0]);
        return 2;
    }
    weir_error error = {WEIR_NO_MEMORY, "out of memory"};
    weir_config *config = weir_config_new();
    weir_stream *stream;
    bool opened = config && weir_config_set(config, "source", argv[1], &error) == WEIR_OK &&
                  weir_config_set(config, "name", "poll-loop", &error) == WEIR_OK &&
                  weir_stream_open(&stream, config, &error) == WEIR_OK;
    weir_config_free(config);
    bool served = opened && serve(stream);
    if (!opened || weir_stream_close(stream, &error) != WEIR_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    return served ? 0 : 1;
}
