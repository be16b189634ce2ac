#include "io/certificates.h"

#include <unistd.h>

#include "base/macros.h"
#include "io/system.h"

const char *certificates_file(const char *built_in)
{
    static const char *const usual[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat, Amazon Linux */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",
    };
    const char *named = system_variable("SSL_CERT_FILE");
    if (named) {
        return named;
    }
    if (!built_in || access(built_in, F_OK) == 0) {
        return built_in;
    }
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        if (access(usual[i], R_OK) == 0) {
            return usual[i];
        }
    }
    return built_in;
}
