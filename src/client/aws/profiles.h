/* The text of AWS's shared config and credentials files. */
#ifndef WEIR_CLIENT_AWS_PROFILES_H
#define WEIR_CLIENT_AWS_PROFILES_H

#include "base/arena.h"

/* A zeroed set is empty. It holds secrets, and lives in the arena that it was parsed into. */
struct aws_profiles {
    struct aws_property *last;
};

/* Adds a file's properties, which override earlier ones. An error names the path and the line,
 * and quotes nothing. */
weir_status aws_profiles_parse(struct aws_profiles *profiles, struct arena *arena, const char *path,
                               weir_bytes text, weir_error *error);

bool aws_profile_exists(const struct aws_profiles *profiles, const char *profile);
/* NULL if it is missing or empty. */
const char *aws_profile_value(const struct aws_profiles *profiles, const char *profile,
                              const char *key);
/* Likewise, for what is indented under `service` in the section [services NAME]. */
const char *aws_services_value(const struct aws_profiles *profiles, const char *name,
                               const char *service, const char *key);

#endif
