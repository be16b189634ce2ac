/* A blocking reader: prints the next COUNT messages of any source, and fetches no others.
 *
 *     cc take_some.c -o take_some $(pkg-config --cflags --libs weir)
 *     ./take_some sqs:orders 5
 *
 * What it prints is acknowledged, so the next run goes on from there. */
#include <stdio.h>
#include <stdlib.h>
#include <weir/weir.h>

static weir_status take(weir_stream *stream, uint64_t count, weir_error *error)
{
    weir_status status = weir_stream_request(stream, count, error);
    for (; count > 0 && status == WEIR_OK; count--) {
        weir_message *message;
        status = weir_stream_next(stream, &message, WEIR_FOREVER, error);
        if (status != WEIR_OK) {
            break;
        }
        weir_bytes body = weir_message_body(message);
        fwrite(body.data, 1, body.size, stdout);
        if (putchar('\n') == EOF || fflush(stdout) != 0 || ferror(stdout)) {
            *error = (weir_error){WEIR_IO, "cannot write to standard output"};
            return WEIR_IO; /* closing hands the message back */
        }
        status = weir_stream_settle(stream, message, WEIR_ACK, error);
    }
    return status == WEIR_CLOSED ? WEIR_OK : status; /* closed: the input has ended */
}

int main(int argc, char **argv)
{
    uint64_t count = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
    if (count == 0) {
        fprintf(stderr, "usage: %s SOURCE COUNT\n", argv[0]);
        return 2;
    }
    weir_error error = {WEIR_NO_MEMORY, "out of memory"};
    weir_config *config = weir_config_new();
    weir_stream *stream;
    bool fine = config && weir_config_set(config, "source", argv[1], &error) == WEIR_OK &&
                weir_config_set(config, "name", "take-some", &error) == WEIR_OK &&
                weir_stream_open(&stream, config, &error) == WEIR_OK;
    weir_config_free(config);
    if (fine) {
        fine = take(stream, count, &error) == WEIR_OK;
        /* Only a close that succeeds says that every acknowledgement got through. */
        fine = weir_stream_close(stream, fine ? &error : NULL) == WEIR_OK && fine;
    }
    if (!fine) {
        fprintf(stderr, "%s\n", error.message);
    }
    return fine ? 0 : 1;
}
