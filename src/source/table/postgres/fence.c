#include "source/table/postgres/fence.h"

#include <stdio.h>
#include <stdlib.h>

void fence_reset(struct fence *fence)
{
    free(fence->holders);
    *fence = (struct fence){.proven = INT64_MIN, .top = INT64_MIN};
}

static struct holder recognise(const struct fence *fence, weir_bytes name, weir_time now)
{
    for (size_t i = 0; i < fence->count; i++) {
        if (bytes_is(name, fence->holders[i].name)) {
            return fence->holders[i];
        }
    }
    struct holder holder = {.since = now};
    snprintf(holder.name, sizeof holder.name, "%.*s", BYTES_ARG(name));
    holder.floor = holder.name[0] == PREPARED_MARK ? fence->proven : fence->top;
    return holder;
}

bool fence_look(struct fence *fence, int64_t top, weir_bytes holders, weir_time now)
{
    size_t max = 1;
    for (size_t i = 0; i < holders.size; i++) {
        if (holders.data[i] == ' ') {
            max++;
        }
    }
    struct holder *present = malloc(max * sizeof *present);
    if (!present) {
        return false;
    }
    size_t count = 0;
    int64_t clear = top;
    for (; holders.size > 0; count++) {
        present[count] = recognise(fence, bytes_cut(&holders, ' '), now);
        clear = MIN(clear, present[count].floor);
    }
    free(fence->holders);
    *fence = (struct fence){
        .proven = MAX(fence->proven, clear), .top = top, .holders = present, .count = count};
    return true;
}

const struct holder *fence_blocker(const struct fence *fence)
{
    const struct holder *worst = NULL;
    for (size_t i = 0; i < fence->count; i++) {
        const struct holder *holder = &fence->holders[i];
        if (!worst || holder->floor < worst->floor ||
            (holder->floor == worst->floor && holder->since < worst->since)) {
            worst = holder;
        }
    }
    return worst;
}
