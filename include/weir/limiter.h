/* A limiter grants credits at a rate. It is thread-safe and reference-counted. */
#ifndef WEIR_LIMITER_H
#define WEIR_LIMITER_H

#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_limiter weir_limiter;

WEIR_API weir_limiter *weir_limiter_ref(weir_limiter *limiter);
WEIR_API void weir_limiter_unref(weir_limiter *limiter);

#ifdef __cplusplus
}
#endif

#endif
