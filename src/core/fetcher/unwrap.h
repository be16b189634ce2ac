/* Takes messages out of the envelopes that SNS and EventBridge put round them. */
#ifndef WEIR_CORE_FETCHER_UNWRAP_H
#define WEIR_CORE_FETCHER_UNWRAP_H

#include "base/json.h"
#include "port/message.h"

/* The bits of the option `unwrap`, outermost first. */
enum { WRAPPED_BY_SNS = 1, WRAPPED_BY_EVENTBRIDGE = 2 };

/* Replaces the body with the one inside those envelopes, and adds their attributes. Anything else
 * stays as it is, and so does a message that has lost that envelope before. False without memory.
 */
bool message_unwrap(weir_message *message, unsigned envelopes, struct json_parser *parser,
                    struct arena *arena);

/* The one envelope that the body is, or 0. It is quick for any other body. */
unsigned message_envelope(const weir_message *message, struct json_parser *parser);

#endif
