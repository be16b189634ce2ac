/* What a pipe: worker is sent, and what it answers: a line each. */
#ifndef WEIR_SINK_COMMAND_PROTOCOL_H
#define WEIR_SINK_COMMAND_PROTOCOL_H

#include "base/buffer.h"
#include "port/message.h"

#define LONGEST_ANSWER (4 * KIB)

void protocol_write_request(struct buffer *out, const weir_message *message);

/* Gives the message its verdict, with any reason or delay. A line that is no answer to this
 * message is a retry, and returns false: the worker may be out of step. */
bool protocol_read_answer(weir_bytes line, weir_message *message);

#endif
