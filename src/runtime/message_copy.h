/* A copy of a message that is counted by reference, for a reader that cannot say when it will let
 * go of it. It shares nothing with the engine, so it may outlive its stream. */
#ifndef WEIR_RUNTIME_MESSAGE_COPY_H
#define WEIR_RUNTIME_MESSAGE_COPY_H

#include <weir/stream.h>

#include "base/list.h"
#include "port/message.h"

struct message_copy {
    weir_message message;
    atomic_uint references;

    /* Under the stream's mutex, and only until it is settled. */
    struct link link;
    weir_message *original;

    struct attribute attributes[]; /* the sender's, the broker's, and then all the bytes */
};

/* With one reference. NULL without memory. */
struct message_copy *message_copy_new(weir_message *original);

/* NULL if the message is no copy. */
struct message_copy *message_copy_of(weir_message *message);

/* Moves the reason, the delay and the result that the reader has set to the original. */
void message_copy_answer(struct message_copy *copy);

#endif
