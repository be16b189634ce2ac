/* The SQL of a limit store, for a file that has defined its dialect's NOW (in microseconds), LEAST
 * and GREATEST. */
#ifndef WEIR_RATELIMIT_STORE_STATEMENTS_H
#define WEIR_RATELIMIT_STORE_STATEMENTS_H

#include "ratelimit/store/limit_store.h"

/* clang-format off */
#define LIMITS_TABLE \
    "TABLE IF NOT EXISTS weir_limits (" \
    " name text NOT NULL, bucket text NOT NULL," \
    " level double precision NOT NULL, level_at bigint NOT NULL," \
    " rate double precision NOT NULL, burst double precision NOT NULL, stamp bigint NOT NULL," \
    " PRIMARY KEY (name, bucket))"

/* $1 and $2 are the name and the bucket. */
#define RATE "CAST($3 AS double precision)"
#define BURST "CAST($4 AS double precision)"
#define STAMP "CAST($5 AS bigint)"
#define CREDITS "CAST($6 AS bigint)"
#define CEILING "CAST($7 AS double precision)"
#define PAUSE "CAST($8 AS bigint)"
#define DRAW_PARAMETERS 8

#define NEWER "(" STAMP " = 0 OR " STAMP " > l.stamp)"
#define EARNED "(l.level + " GREATEST "(" NOW " - l.level_at, 0) * l.rate / 1e6)"
#define CARRIED_OVER \
    "CASE WHEN " EARNED " < 0 AND l.rate > " RATE " THEN " EARNED " / l.rate * " RATE \
    " ELSE " LEAST "(" EARNED ", l.burst, " BURST ") END"

#define DRAW_STATEMENT \
    "INSERT INTO weir_limits AS l (name, bucket, rate, burst, stamp, level, level_at)" \
    " VALUES ($1, $2, " RATE ", " BURST "," \
    "  CASE WHEN " STAMP " = 0 THEN " NOW " ELSE " STAMP " END," \
    "  -" CREDITS " + " LEAST "(" BURST ", " CEILING "), " NOW " + " PAUSE ")" \
    " ON CONFLICT (name, bucket) DO UPDATE SET" \
    "  level = " LEAST "(" CEILING "," \
    "    CASE WHEN " NEWER " THEN " CARRIED_OVER " ELSE " LEAST "(" EARNED ", l.burst) END)" \
    "   - CASE WHEN " NEWER " OR " STAMP " = l.stamp THEN " CREDITS " ELSE 0 END," \
    "  level_at = " GREATEST "(l.level_at, excluded.level_at)," \
    "  rate = CASE WHEN " NEWER " THEN excluded.rate ELSE l.rate END," \
    "  burst = CASE WHEN " NEWER " THEN excluded.burst ELSE l.burst END," \
    "  stamp = " GREATEST "(excluded.stamp, l.stamp + CASE WHEN " NEWER " THEN 1 ELSE 0 END)" \
    " RETURNING rate, burst, stamp, level, level_at - " NOW

#define FULL_KEY \
    "l.bucket LIKE '" KEY_BUCKET_PREFIX "%' AND l.level_at <= " NOW " AND " EARNED " >= l.burst"
/* clang-format on */

#endif
