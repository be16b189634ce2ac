#include "notify.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int channel = -1;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_size;

void notify_open(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    size_t size = path ? strlen(path) : 0;
    if (size > 1 && size < sizeof address.sun_path && (path[0] == '/' || path[0] == '@')) {
        memcpy(address.sun_path, path, size + 1);
        if (path[0] == '@') {
            address.sun_path[0] = '\0'; /* the abstract namespace */
        }
        address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
        channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    }
    if (channel >= 0) {
        /* A manager that is busy must still hear READY, and one that hangs must not stop a stop. */
        struct timeval timeout = {.tv_sec = 1};
        setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    }
    unsetenv("NOTIFY_SOCKET");
}

bool notify_is_open(void)
{
    return channel >= 0;
}

void notify(const char *format, ...)
{
    if (channel < 0) {
        return;
    }
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sendto(channel, text, strlen(text), MSG_NOSIGNAL, (struct sockaddr *)&address, address_size);
}

void notify_close(void)
{
    if (channel >= 0) {
        close(channel);
        channel = -1;
    }
}
