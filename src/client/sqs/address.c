#include "client/sqs/address.h"

#include "base/error.h"
#include "base/text.h"
#include "client/aws/config.h"

#define MAX_NAME 80
#define FIFO_SUFFIX ".fifo"

struct address_parts {
    weir_bytes name, account, region, endpoint;
};

bool sqs_is_fifo(weir_bytes name)
{
    size_t size = strlen(FIFO_SUFFIX);
    return name.size > size && memcmp(name.data + name.size - size, FIFO_SUFFIX, size) == 0;
}

bool sqs_is_name(weir_bytes name)
{
    size_t stem = name.size - (sqs_is_fifo(name) ? strlen(FIFO_SUFFIX) : 0);
    for (size_t i = 0; i < stem; i++) {
        if (!text_is_unreserved((unsigned char)name.data[i]) || strchr(".~", name.data[i])) {
            return false;
        }
    }
    return stem > 0 && name.size <= MAX_NAME;
}

static bool looks_like_region(weir_bytes label)
{
    return aws_is_region(label) && memchr(label.data, '-', label.size) &&
           strchr("0123456789", label.data[label.size - 1]);
}

/* The public names are sqs.REGION.DOMAIN and the older [REGION.]queue.DOMAIN. A VPC endpoint, a
 * FIPS one or an emulator has the region in the same place, but must be called by its own name. */
static void read_host(struct address_parts *parts, const struct url *url)
{
    weir_bytes rest = bytes_of(url->host);
    bool owned = aws_owns_host(rest);
    parts->endpoint = bytes_of(url->origin);
    for (weir_bytes last = {0}; rest.data && !parts->region.data;) {
        weir_bytes label = bytes_cut(&rest, '.');
        if ((bytes_is_word(last, "sqs") || bytes_is_word(last, "sqs-fips")) &&
            looks_like_region(label)) {
            parts->region = label;
        } else if (owned && bytes_is_word(label, "queue")) {
            parts->region = last.data ? last : bytes_of("us-east-1");
            parts->endpoint = (weir_bytes){0};
        }
        last = label;
    }
    if (owned && after_prefix(url->host, "sqs.") && strstr(url->host, ".amazonaws.")) {
        parts->endpoint = (weir_bytes){0};
    }
}

static weir_status read_url(struct address_parts *parts, struct arena *arena, const char *text)
{
    struct url url;
    weir_status status = url_parse_http(&url, arena, text, NULL);
    if (status != WEIR_OK) {
        return status;
    }
    for (weir_bytes path = bytes_of(url.path + 1); path.size > 0;) {
        parts->account = parts->name;
        parts->name = bytes_cut(&path, '/');
    }
    read_host(parts, &url);
    return strpbrk(text, "@?#") ? WEIR_INVALID : WEIR_OK;
}

/* arn:PARTITION:sqs:REGION:ACCOUNT:NAME */
static weir_status read_arn(struct address_parts *parts, weir_bytes text)
{
    bytes_cut(&text, ':');
    bytes_cut(&text, ':');
    weir_bytes service = bytes_cut(&text, ':');
    parts->region = bytes_cut(&text, ':');
    parts->account = bytes_cut(&text, ':');
    parts->name = text;
    return bytes_is(service, "sqs") && aws_is_region(parts->region) ? WEIR_OK : WEIR_INVALID;
}

static bool keep(struct arena *arena, weir_bytes part, const char **text)
{
    *text = part.size > 0 ? arena_copy(arena, part).data : NULL;
    return *text || part.size == 0;
}

weir_status sqs_address_parse(struct sqs_address *address, struct arena *arena, const char *option,
                              const char *written, weir_error *error)
{
    const char *text = after_prefix(written, "sqs:");
    text += strspn(text, " ");
    struct address_parts parts = {0};
    weir_bytes url = {0};
    weir_status status = WEIR_OK;
    if (strstr(text, "://")) {
        url = url_without_final_slash(text);
        status = read_url(&parts, arena, text);
    } else if (after_prefix(text, "arn:")) {
        status = read_arn(&parts, bytes_of(text));
    } else {
        parts.name = bytes_of(text);
    }
    if (status == WEIR_INVALID || (status == WEIR_OK && !sqs_is_name(parts.name))) {
        return error_set(
            error, WEIR_INVALID,
            "%s: after sqs: comes a queue's name, URL or ARN, as in sqs:orders or "
            "sqs:https://sqs.eu-west-1.amazonaws.com/123456789012/orders; a name is " SQS_NAME_RULE,
            option);
    }
    address->fifo = sqs_is_fifo(parts.name);
    bool kept = status == WEIR_OK && keep(arena, parts.name, &address->name) &&
                keep(arena, url, &address->url) && keep(arena, parts.account, &address->account) &&
                keep(arena, parts.region, &address->region) &&
                keep(arena, parts.endpoint, &address->endpoint);
    return kept ? WEIR_OK : error_no_memory(error);
}
