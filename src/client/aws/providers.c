#include "client/aws/providers.h"

#include <poll.h>

#define MAX_TRIES 3
#define RETRY_PAUSE_MILLIS 200

bool aws_try_again(const struct aws_lookup *lookup, int tries)
{
    if (tries >= MAX_TRIES || atomic_load(lookup->search->closing)) {
        return false;
    }
    poll(NULL, 0, tries * RETRY_PAUSE_MILLIS);
    return true;
}
