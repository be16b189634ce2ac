/* The credentials that Weir gets for a receiver, and keeps fresh: an OAuth2 token, a Google ID
 * token or AWS's key. For the loop's thread.
 *
 * A request is never sent a second time here. A delivery that was refused for its credentials, or
 * had to wait for them, goes back untried. So it spends no attempt, and the rate still holds. */
#ifndef WEIR_SINK_HTTP_AUTH_H
#define WEIR_SINK_HTTP_AUTH_H

#include "client/http.h"
#include "client/url.h"
#include "port/adapter_context.h"
#include "port/sink.h"

struct auth;

/* Checks the options of credentials, with no I/O. */
weir_status auth_check(const struct settings *settings, weir_error *error);
/* Checks that `client-cert` and `client-key` can be read and belong together, if they are given. */
weir_status auth_check_certificate(const struct settings *settings, weir_error *error);

/* Blocks while it gets the first credentials. A token service that is down is an error only when
 * probing. `url` is like the sink's. *auth stays NULL if the options ask for none. */
weir_status auth_open(struct auth **auth, const struct adapter_context *context,
                      const struct url *url, weir_error *error);
/* Drops the deliveries that it holds. Takes NULL. */
void auth_close(struct auth *auth);

/* If there are no usable credentials, takes the delivery over, and finishes it in time. */
bool auth_holds(struct auth *auth, struct delivery *delivery);
/* Finishes the delivery now, if it is held. */
void auth_cancel(struct auth *auth, struct delivery *delivery);
/* Adds the credentials to a request that is otherwise complete. */
void auth_sign(struct auth *auth, struct http_call *call);

enum auth_result {
    AUTH_ACCEPTED,
    AUTH_RENEWED, /* they were refused, and the delivery is to go again with new ones */
    AUTH_REFUSED  /* and new ones have not helped */
};

/* Sees each reply first. */
enum auth_result auth_review(struct auth *auth, struct http_call *call, struct delivery *delivery);

#endif
