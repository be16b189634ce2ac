/* A stream fetches only what its reader has asked for.
 *
 * Demand and `max-bytes` take the place of `concurrency`, `mode` and an automatic `max-in-flight`,
 * and `order` defaults to none. A gate, a rate or a `max-in-flight` that was asked for applies.
 * A thread of the stream's own fetches, and renews leases while the reader is busy.
 *
 * Any thread may call any function, but nothing may overlap or follow weir_stream_close. */
#ifndef WEIR_STREAM_H
#define WEIR_STREAM_H

#include <weir/config.h>
#include <weir/message.h>
#include <weir/stats.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_stream weir_stream;

#define WEIR_UNLIMITED UINT64_MAX

/* Connects, and fetches nothing yet. The config names no sink, and may be freed afterwards. */
WEIR_API weir_status weir_stream_open(weir_stream **stream, const weir_config *config,
                                      weir_error *error);

/* Adds to the demand. From WEIR_UNLIMITED on, the source is polled every `poll-period`. */
WEIR_API weir_status weir_stream_request(weir_stream *stream, uint64_t count, weir_error *error);

/* Takes the next message, which is the reader's until it is settled. Returns WEIR_TIMEOUT if none
 * came in time, and WEIR_CLOSED at the end of the input or after a cancel. Any other status is an
 * error, told once: reading on resumes with the demand that was left. After an error that keeps it
 * from settling or storing, the stream is closed instead, and weir_stream_close fails. */
WEIR_API weir_status weir_stream_next(weir_stream *stream, weir_message **message,
                                      weir_duration timeout, weir_error *error);

/* Gives a message its verdict, once, in any order. The message must not be used afterwards. One
 * that comes again after WEIR_RETRY or WEIR_BUSY counts against the demand again. */
WEIR_API weir_status weir_stream_settle(weir_stream *stream, weir_message *message,
                                        weir_verdict verdict, weir_error *error);

/* Readable while weir_stream_next would not wait. Poll it; do not read or close it. */
WEIR_API int weir_stream_fd(const weir_stream *stream);

/* Fills in as much as stats->size has room for. */
WEIR_API void weir_stream_stats(weir_stream *stream, weir_stats *stats);

/* As weir_consumer_set, weir_consumer_pause and weir_consumer_resume. Messages that were ready for
 * the reader before a pause can still be taken, and the demand that is left waits for the resume.
 */
WEIR_API weir_status weir_stream_set(weir_stream *stream, const char *option, const char *value,
                                     weir_error *error);
WEIR_API weir_status weir_stream_pause(weir_stream *stream, const char *key, weir_error *error);
WEIR_API weir_status weir_stream_resume(weir_stream *stream, const char *key, weir_error *error);

/* Stops fetching, and hands back everything unsettled, late arrivals too. Messages that the
 * reader holds stay readable until they are settled, which then returns WEIR_CLOSED. */
WEIR_API void weir_stream_cancel(weir_stream *stream);

/* Cancels, waits up to `stop-timeout` for acknowledgements and positions to be confirmed, and
 * frees the stream and its messages, whatever it returns. */
WEIR_API weir_status weir_stream_close(weir_stream *stream, weir_error *error);

#ifdef __cplusplus
}
#endif

#endif
