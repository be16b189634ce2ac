/* Looking at and changing what a consumer has stored. */
#ifndef WEIR_ADMIN_H
#define WEIR_ADMIN_H

#include <weir/consumer.h>

#endif
