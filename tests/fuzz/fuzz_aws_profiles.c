/* AWS's shared files: a value that is found is one line, and not empty. */
#include <stdlib.h>

#include "client/aws/profiles.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const char *value)
{
    if (value && (!*value || strpbrk(value, "\r\n"))) {
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct aws_profiles profiles = {0};
    weir_error error;
    aws_profiles_parse(&profiles, &arena, "config", (weir_bytes){(const char *)data, size}, &error);
    check(aws_profile_value(&profiles, "default", "region"));
    check(aws_profile_value(&profiles, "ci", "credential_process"));
    check(aws_services_value(&profiles, "local", "sqs", "endpoint_url"));
    arena_free(&arena);
    return 0;
}
