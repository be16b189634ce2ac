#include "ratelimit/sharing.h"

#include <openssl/sha.h>

#include "base/text.h"
#include "ratelimit/limit_sync.h"

#define MAX_UNSTORED_FILL_TIME WEIR_MILLIS(250)
#define DIGEST_BYTES ((size_t)16)

struct limit_sharing limit_sharing_of(const struct settings *settings, bool own_store)
{
    const char *otherwise = own_store ? settings->store : NULL;
    return (struct limit_sharing){
        .store = settings->limit_store ? settings->limit_store : otherwise,
        .name = settings->limit_name ? settings->limit_name : settings->name,
        .is_limit_store = settings->limit_store != NULL,
        .follows = settings->follows_limits,
        .outage = settings->limit_outage,
        .logger = settings->logger,
    };
}

bool limit_sharing_copy(struct limit_sharing *copy, const struct limit_sharing *sharing,
                        struct arena *arena)
{
    struct limit_sharing made = *sharing;
    if (made.store) {
        made.store = arena_copy(arena, bytes_of(made.store)).data;
        made.name = arena_copy(arena, bytes_of(made.name ? made.name : "")).data;
        if (!made.store || !made.name) {
            return false;
        }
    }
    *copy = made;
    return true;
}

weir_duration rate_fill_time(struct rate rate)
{
    struct gcra gcra = gcra_of(rate, 1);
    return bucket_due(&(struct bucket){0}, &gcra, gcra.burst);
}

enum remote_kind remote_kind_of(const struct limit_sharing *sharing, struct rate rate)
{
    if (rate.quota) {
        return REMOTE_QUOTA;
    }
    return sharing->is_limit_store ? REMOTE_SHARED_RATE : REMOTE_LEVEL;
}

struct limit_policy limit_policy_of(const struct limit_sharing *sharing, struct rate rate,
                                    bool store_is_down)
{
    if (!sharing->store || rate_is_unlimited(rate)) {
        return (struct limit_policy){.divided = DIVIDE_UNSHARED};
    }
    if (remote_kind_of(sharing, rate) == REMOTE_LEVEL) {
        bool stored = rate.count > 0 && rate_fill_time(rate) > MAX_UNSTORED_FILL_TIME;
        return (struct limit_policy){
            .stored = stored, .paid = stored && !store_is_down, .divided = DIVIDE_UNSHARED};
    }
    if (!store_is_down || sharing->outage == LIMIT_OUTAGE_PAUSE) {
        return (struct limit_policy){.stored = true, .paid = true};
    }
    return (struct limit_policy){.stored = true,
                                 .divided = sharing->outage == LIMIT_OUTAGE_SHARE ? DIVIDE_IN_OUTAGE
                                                                                  : DIVIDE_NEVER};
}

bool limit_sharing_is_needed(const struct limit_sharing *sharing, const struct limit_set *limits)
{
    for (size_t tag = 0; tag < limits->tag_count; tag++) {
        for (size_t i = 0; i < limits->tags[tag].count; i++) {
            if (limit_policy_of(sharing, limits->tags[tag].items[i].rate, false).stored) {
                return true;
            }
        }
    }
    return false;
}

unsigned limit_sharing_probes(const struct limit_sharing *sharing, const struct limit_set *limits)
{
    return (sharing->is_limit_store ? PROBE_RATES : PROBE_NOTHING) |
           (sharing->store && limits->has_quota ? PROBE_QUOTAS : PROBE_NOTHING);
}

static void add_limit(struct buffer *out, const char *limit, enum remote_kind kind)
{
    buffer_add_text(out, limit);
    buffer_add_text(out, kind == REMOTE_LEVEL ? ",level" : "");
}

void bucket_of_tag(struct buffer *out, const char *tag, const char *limit, enum remote_kind kind)
{
    buffer_format(out, "%s%s", tag ? "tag:" : "rate", tag ? tag : "");
    add_limit(out, limit, kind);
}

void bucket_of_key(struct buffer *out, weir_bytes key, const char *limit, enum remote_kind kind)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char hex[2 * DIGEST_BYTES + 1] = "";
    if (!SHA256((const unsigned char *)key.data, key.size, digest)) {
        out->failed = true;
        return;
    }
    text_hex(hex, digest, DIGEST_BYTES);
    buffer_format(out, KEY_BUCKET_PREFIX "%s", hex);
    add_limit(out, limit, kind);
}
