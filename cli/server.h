/* `listen`. It has a thread of its own, and only ever reads what the consumers have published, so
 * no request can delay a message. */
#ifndef WEIR_CLI_SERVER_H
#define WEIR_CLI_SERVER_H

#include "consumer_set.h"

struct server;

/* Takes the port, and answers nothing yet. The server must be closed whatever this returns. */
weir_status server_open(struct server **server, const char *address,
                        const struct consumer_set *consumers, weir_error *error);
/* Once every consumer is open. */
weir_status server_start(struct server *server, weir_error *error);
/* Takes NULL. */
void server_close(struct server *server);

#endif
