/* Which addresses a URL from a stranger may reach: the public ones, and those that the user allows.
 */
#ifndef WEIR_CLIENT_ADDRESS_H
#define WEIR_CLIENT_ADDRESS_H

#include <netinet/in.h>

#include "base/arena.h"

/* An IPv4 range is held as the IPv6 range that maps it. */
struct address_range {
    struct in6_addr first;
    unsigned bits;
};

/* A zeroed one allows public addresses only. */
struct address_guard {
    struct address_range *allowed;
    size_t count;
};

/* From a list such as "10.1.0.0/16, 192.168.0.7, fd00::/8", which may be NULL. */
weir_status address_guard_parse(struct address_guard *guard, struct arena *arena, const char *list,
                                weir_error *error);
/* False for any family but IPv4 and IPv6. */
bool address_guard_allows(const struct address_guard *guard, const struct sockaddr *address);

#endif
