#include "flow/reservation.h"

#include <assert.h>
#include <math.h>

#define MIN_SPAN WEIR_MILLIS(50)
#define MAX_SPAN WEIR_SECONDS(1)
#define ROUND_TRIPS_IN_SPAN 8
#define SPANS_TO_EXPIRE 5
#define MAX_REQUEST 0x1p52 /* a store counts in doubles */

static weir_duration nanoseconds(double value)
{
    return value < (double)RATE_MAX ? (weir_duration)value : RATE_MAX;
}

static weir_time expiry(const struct reservation *reservation)
{
    return time_after(reservation->accrued_at,
                      SPANS_TO_EXPIRE * reservation->span + nanoseconds(reservation->interval));
}

static void repay(struct reservation *reservation)
{
    uint64_t credits = MIN(reservation->owed, reservation->available);
    reservation->owed -= credits;
    reservation->available -= credits;
}

void reservation_settle(struct reservation *reservation, int64_t more)
{
    if (more > 0) {
        reservation->owed += (uint64_t)more;
    } else {
        reservation->available += (uint64_t)-more;
    }
    repay(reservation);
}

void reservation_accrue(struct reservation *reservation, uint64_t keep, weir_time now)
{
    double unearned = 0;
    if (now < reservation->accrued_at) {
        uint64_t left = (uint64_t)reservation->accrued_at - (uint64_t)now; /* from any `now` */
        unearned = ceil((double)left / reservation->interval);
    }
    if (unearned < (double)reservation->accruing) {
        reservation->available += reservation->accruing - (uint64_t)unearned;
        reservation->accruing = (uint64_t)unearned;
        repay(reservation);
    }
    if (now > expiry(reservation)) {
        reservation->available = MIN(reservation->available, keep);
    }
}

weir_time reservation_due(const struct reservation *reservation, uint64_t cost, weir_time now)
{
    cost += reservation->owed;
    if (reservation->available >= cost) {
        return MAX(now, reservation->not_before);
    }
    if (reservation->requested > 0) {
        return NEVER;
    }
    uint64_t spare =
        reservation->accruing - MIN(reservation->accruing, cost - reservation->available);
    weir_time due = reservation->accrued_at - nanoseconds((double)spare * reservation->interval);
    return MAX(MAX(due, reservation->not_before), now + 1);
}

static bool is_at_another_rate(const struct reservation *reservation, const struct gcra *gcra)
{
    return fabs(reservation->interval * gcra_rate(gcra) / 1e9 - 1) > 1e-6;
}

static void size_request(struct reservation *reservation, const struct gcra *gcra, uint64_t cost,
                         weir_time now)
{
    double span = (double)MAX(reservation->span, MIN_SPAN);
    double max_block = fmin(fmax(gcra_rate(gcra) * span / 1e9, 1), MAX_REQUEST);

    /* A block that was used as fast as it was earned doubles. One that lasted shrinks to fit. */
    double lag = (double)(now - reservation->accrued_at);
    double growth = lag <= span ? 2 : span / lag;
    reservation->block = (uint64_t)fmax(fmin((double)reservation->block * growth, max_block), 1);

    /* A large cost is gathered in pieces, so that other processes are served in between. */
    double max_piece = fmin(fmax(max_block, gcra_burst(gcra)), MAX_REQUEST);
    double piece =
        fmin((double)(cost - reservation->available), max_piece + (double)reservation->owed);
    reservation->requested = MAX(reservation->block, (uint64_t)piece);
}

bool reservation_request(struct reservation *reservation, const struct gcra *gcra, uint64_t cost,
                         weir_time now)
{
    if (reservation->accruing > 0 && is_at_another_rate(reservation, gcra)) {
        reservation->accruing = 0; /* at the old rate they may be hours away */
        reservation->accrued_at = now;
    }
    cost += reservation->owed;
    bool expects_more = reservation->requested > 0 || reservation->accruing > 0;
    bool paused = now < reservation->not_before || gcra->count == 0;
    if (reservation->available >= cost || expects_more || paused) {
        return false;
    }
    size_request(reservation, gcra, cost, now);
    return true;
}

void reservation_receive(struct reservation *reservation, struct grant grant, weir_time now)
{
    assert(grant.rate > 0);
    reservation->interval = 1e9 / grant.rate;
    reservation->not_before = time_after(now, grant.pause);
    double debt = fmax(-grant.level, 0);
    weir_duration repayment = nanoseconds(ceil(debt * reservation->interval));
    reservation->accrued_at = time_after(reservation->not_before, repayment);
    reservation->span = MIN(MAX(ROUND_TRIPS_IN_SPAN * grant.round_trip, MIN_SPAN), MAX_SPAN);
    reservation->accruing += reservation->requested;
    reservation->requested = 0;
}

void reservation_pause(struct reservation *reservation, weir_time until, weir_time now)
{
    if (until > now) {
        reservation->not_before = until;
    } else if (reservation->not_before > now) {
        reservation->accrued_at -=
            MAX(MIN(reservation->not_before, reservation->accrued_at) - now, 0);
        reservation->not_before = now;
    }
}

bool reservation_is_idle(const struct reservation *reservation, weir_time now)
{
    return reservation->available == 0 && reservation->accruing == 0 &&
           reservation->requested == 0 && now >= reservation->not_before;
}
