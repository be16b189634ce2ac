/* A timer that many reasons can share: it rings once, at the earliest time that was asked for, and
 * its owner then asks again for what is still ahead. Loop thread only. */
#ifndef WEIR_IO_ALARM_H
#define WEIR_IO_ALARM_H

#include "io/loop.h"

struct alarm;

/* NULL without memory. */
struct alarm *alarm_new(struct loop *loop, void (*ring)(void *user), void *user);
/* 0 is as soon as the loop turns, and must not be asked for while it rings. NEVER does nothing. */
void alarm_set(struct alarm *alarm, weir_time time);
/* Takes NULL. */
void alarm_free(struct alarm *alarm);

#endif
