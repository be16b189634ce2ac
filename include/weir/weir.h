/* Weir takes messages from a queue or a log at the pace that the receiver can bear, and never
 * loses its place. This header includes all the others. */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <weir/admin.h>
#include <weir/config.h>
#include <weir/consumer.h>
#include <weir/gate.h>
#include <weir/limiter.h>
#include <weir/log.h>
#include <weir/message.h>
#include <weir/stats.h>
#include <weir/stream.h>
#include <weir/types.h>

#endif
