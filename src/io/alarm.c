#include "io/alarm.h"

#include <stdlib.h>

#include "io/clock.h"

struct alarm {
    uv_timer_t timer; /* first, so that freeing the handle frees all */
    weir_time at;
    void (*ring)(void *user);
    void *user;
};

struct alarm *alarm_new(struct loop *loop, void (*ring)(void *user), void *user)
{
    struct alarm *alarm = malloc(sizeof *alarm);
    if (alarm) {
        *alarm = (struct alarm){.at = NEVER, .ring = ring, .user = user};
        uv_timer_init(&loop->uv, &alarm->timer);
    }
    return alarm;
}

static void on_timer(uv_timer_t *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    alarm->at = NEVER;
    alarm->ring(alarm->user);
}

void alarm_set(struct alarm *alarm, weir_time time)
{
    if (time >= alarm->at) {
        return;
    }
    alarm->at = time;
    weir_duration wait = time > 0 ? MAX(time - clock_now(), 0) + WEIR_MILLIS(1) : 0;
    uv_timer_start(&alarm->timer, on_timer, (uint64_t)(wait / WEIR_MILLIS(1)), 0);
}

void alarm_free(struct alarm *alarm)
{
    if (alarm) {
        loop_free_handle((uv_handle_t *)&alarm->timer);
    }
}
