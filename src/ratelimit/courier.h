/* The thread that carries orders to a limit store and brings back its answers.
 *
 * It works under its client's lock, and lets go of it only for I/O. An order that fails stays
 * posted, and trying it again is how the end of an outage is found. One that is paid twice that way
 * loses credits, and cannot overspend. */
#ifndef WEIR_RATELIMIT_COURIER_H
#define WEIR_RATELIMIT_COURIER_H

#include <pthread.h>

#include "base/list.h"
#include "flow/stock.h"
#include "port/settings.h"
#include "ratelimit/store/limit_store.h"

/* This process's dealings with one bucket of the store. The client sets `bucket` and, through
 * account_declare, `terms`. */
struct account {
    struct link link;
    const char *bucket;
    struct stock stock;
    struct terms terms;
    weir_time paused_until; /* a pause to pass on */
    bool declared;          /* since the draw that is travelling was made */
    bool travelling;
    /* The last answer, which bounds what a store that has lost its data may grant. */
    double level;
    weir_time level_at;
    uint32_t connection;
};

/* Each hook is called on the courier's thread, under the lock. */
struct courier_client {
    pthread_mutex_t *lock;
    bool has_keys;
    /* Optional. `new_terms`: another process has set them, and the account now has them. */
    void (*answered)(struct courier_client *client, struct account *account, bool new_terms,
                     weir_time now);
    /* An outage began or ended. */
    void (*turned)(struct courier_client *client, bool down, weir_time now);
    /* About once a second. */
    void (*tick)(struct courier_client *client, weir_time now);
};

struct courier;

/* Connects, and tries the store. Uses the `limit-` options, `name` and the logger, and copies them.
 * Both are called without the lock. Closing delivers what is posted, unless the store is down, and
 * takes NULL. */
weir_status courier_open(struct courier **courier, const struct settings *settings,
                         struct courier_client *client, weir_error *error);
void courier_close(struct courier *courier);

/* The rest are called under the lock. */

/* Has the account's order, terms and pause sent. It must stay while account_is_away. */
void courier_post(struct courier *courier, struct account *account);
/* Waits until nothing is posted or travelling, or the store is down. */
void courier_flush(struct courier *courier);

static inline bool account_is_away(const struct account *account)
{
    return account->link.list || account->travelling;
}

/* Makes the next draw set the store's terms to this rate. */
static inline void account_declare(struct account *account, const struct gcra *gcra)
{
    account->terms = (struct terms){gcra_rate(gcra), gcra_burst(gcra), 0};
    account->declared = true;
}

#endif
