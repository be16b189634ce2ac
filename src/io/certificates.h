/* The host's certificate authorities. A TLS library knows only where they are on the system that
 * it was built for, which is wrong once it has been bundled and taken to another. */
#ifndef WEIR_IO_CERTIFICATES_H
#define WEIR_IO_CERTIFICATES_H

/* The PEM file to trust: SSL_CERT_FILE, or else the library's own choice `built_in`, unless that is
 * missing and the host has a file in one of the usual places. `built_in` may be NULL, for a library
 * that needs no file. */
const char *certificates_file(const char *built_in);

#endif
