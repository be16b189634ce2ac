#include "client/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

#define MAPPED_BITS 96
#define V4(a, b, c, d, size)                                                                       \
    {                                                                                              \
        {.s6_addr = {[10] = 0xFF, 0xFF, a, b, c, d}}, MAPPED_BITS + (size)                         \
    }
#define V6(size, ...)                                                                              \
    {                                                                                              \
        {.s6_addr = {__VA_ARGS__}}, size                                                           \
    }

static const struct address_range all_v4 = V4(0, 0, 0, 0, 0);
static const struct address_range global_v6 = V6(3, 0x20);
static const struct address_range nat64 = V6(96, 0x00, 0x64, 0xFF, 0x9B);

/* Within the first two of those. */
static const struct address_range not_public[] = {
    V4(0, 0, 0, 0, 8),              /* this host */
    V4(10, 0, 0, 0, 8),             /* private */
    V4(100, 64, 0, 0, 10),          /* shared, behind a carrier's NAT */
    V4(127, 0, 0, 0, 8),            /* loopback */
    V4(168, 63, 129, 16, 32),       /* Azure's agent, on every machine there */
    V4(169, 254, 0, 0, 16),         /* link-local */
    V4(172, 16, 0, 0, 12),          /* private */
    V4(192, 0, 0, 0, 24),           /* protocol assignments */
    V4(192, 0, 2, 0, 24),           /* documentation */
    V4(192, 88, 99, 0, 24),         /* 6to4 relays */
    V4(192, 168, 0, 0, 16),         /* private */
    V4(198, 18, 0, 0, 15),          /* benchmarks */
    V4(198, 51, 100, 0, 24),        /* documentation */
    V4(203, 0, 113, 0, 24),         /* documentation */
    V4(224, 0, 0, 0, 3),            /* multicast, reserved and broadcast */
    V6(23, 0x20, 0x01),             /* protocol assignments, Teredo among them */
    V6(32, 0x20, 0x01, 0x0D, 0xB8), /* documentation */
    V6(16, 0x20, 0x02),             /* 6to4 */
    V6(20, 0x3F, 0xFF),             /* documentation */
};

static bool holds(const struct address_range *range, const struct in6_addr *address)
{
    size_t whole = range->bits / 8;
    unsigned rest = range->bits % 8;
    return memcmp(range->first.s6_addr, address->s6_addr, whole) == 0 &&
           (rest == 0 ||
            (range->first.s6_addr[whole] ^ address->s6_addr[whole]) >> (8 - rest) == 0);
}

static bool any_holds(const struct address_range *ranges, size_t count,
                      const struct in6_addr *address)
{
    for (size_t i = 0; i < count; i++) {
        if (holds(&ranges[i], address)) {
            return true;
        }
    }
    return false;
}

static struct in6_addr mapped(const void *v4)
{
    struct in6_addr address = all_v4.first;
    memcpy(address.s6_addr + MAPPED_BITS / 8, v4, sizeof(struct in_addr));
    return address;
}

static bool parse_range(weir_bytes text, struct address_range *range)
{
    char address[INET6_ADDRSTRLEN + sizeof "/128"];
    if (text.size >= sizeof address) {
        return false;
    }
    snprintf(address, sizeof address, "%.*s", BYTES_ARG(text));
    char *size = strchr(address, '/');
    if (size) {
        *size++ = '\0';
    }
    struct in_addr v4;
    bool is_v4 = inet_pton(AF_INET, address, &v4) == 1;
    if (is_v4) {
        range->first = mapped(&v4);
    } else if (inet_pton(AF_INET6, address, &range->first) != 1) {
        return false;
    }
    range->bits = 128;
    if (!size) {
        return true;
    }
    size_t digits = strspn(size, "0123456789");
    range->bits = (unsigned)strtoul(size, NULL, 10) + (is_v4 ? MAPPED_BITS : 0);
    return digits > 0 && digits <= 3 && size[digits] == '\0' && range->bits <= 128;
}

weir_status address_guard_parse(struct address_guard *guard, struct arena *arena, const char *list,
                                weir_error *error)
{
    weir_bytes rest = bytes_of(list);
    size_t room = rest.size / strlen("::,") + 2;
    *guard = (struct address_guard){.allowed = arena_take(arena, room * sizeof *guard->allowed)};
    if (!guard->allowed) {
        return error_no_memory(error);
    }
    while (rest.size > 0) {
        weir_bytes item = bytes_trim(bytes_cut(&rest, ','));
        if (!parse_range(item, &guard->allowed[guard->count++])) {
            return error_set(error, WEIR_INVALID,
                             "\"%.*s\" is not an address or a range of them; write a list such as "
                             "10.1.0.0/16,fd00::/8",
                             BYTES_ARG(item));
        }
    }
    return WEIR_OK;
}

bool address_guard_allows(const struct address_guard *guard, const struct sockaddr *address)
{
    struct in6_addr dialled;
    if (address->sa_family == AF_INET) {
        dialled = mapped(&((const struct sockaddr_in *)(const void *)address)->sin_addr);
    } else if (address->sa_family == AF_INET6) {
        dialled = ((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
    } else {
        return false;
    }
    if (holds(&nat64, &dialled)) { /* a gateway takes it to the IPv4 address that it ends in */
        dialled = mapped(dialled.s6_addr + MAPPED_BITS / 8);
    }
    if (any_holds(guard->allowed, guard->count, &dialled)) {
        return true;
    }
    return (holds(&all_v4, &dialled) || holds(&global_v6, &dialled)) &&
           !any_holds(not_public, COUNT_OF(not_public), &dialled);
}
