/* What a pipe: worker is sent, and what it answers: a line each. */
#ifndef WEIR_SINK_COMMAND_PROTOCOL_H
#define WEIR_SINK_COMMAND_PROTOCOL_H

#include "base/buffer.h"
#include "port/message.h"

#define MAX_ANSWER_SIZE (4 * KIB) /* unless it is a result */

/* A message as one line of JSON. Escapes can make a body six times its size, so the line is made a
 * piece at a time. Zero it at first, and free `text` at last. */
struct pipe_request {
    struct buffer text; /* the current piece */
    weir_bytes rest;    /* of the body, for later pieces; borrowed from the message */
    bool base64;
};

/* Makes the first piece. False without memory. */
bool protocol_begin_request(struct pipe_request *request, const weir_message *message);
/* Replaces it with the next, while there is a `rest`. Needs no more memory. */
void protocol_continue_request(struct pipe_request *request);

/* Whether a line that starts so is a result. */
bool protocol_is_result(weir_bytes line);
/* Gives the message its verdict, with any reason, delay or result. A line that is no answer to this
 * message is a retry, and returns false: the worker may be out of step. */
bool protocol_read_answer(weir_bytes line, weir_message *message);

#endif
