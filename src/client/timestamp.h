/* Times as services write them. */
#ifndef WEIR_CLIENT_TIMESTAMP_H
#define WEIR_CLIENT_TIMESTAMP_H

#include <stdint.h>

/* From RFC 3339 to milliseconds since 1970; 0 if it is not that. No offset means UTC. */
int64_t timestamp_parse(const char *text);

#endif
