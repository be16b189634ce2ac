/* slow_receiver: an HTTP receiver that costs little, for isolation.py. It prints its port, and
 * answers by a request's Weir-Key:
 *
 *   dead...   500 at once, until SIGUSR1; then 200 at once
 *   slow...   200 after a second
 *   else      200 after 10 ms
 *
 * SIGUSR2 makes it print the time and how many of each kind it has answered. */
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define MAX_REQUEST 8192

enum kind { KIND_DEAD, KIND_SLOW, KIND_OTHER, KINDS };

static atomic_bool healed;
static atomic_ullong answered[KINDS];

/* Reads one request, of which a client sends no more before the answer. */
static bool read_request(int fd, char *text)
{
    for (size_t size = 0; size < MAX_REQUEST;) {
        ssize_t count = read(fd, text + size, MAX_REQUEST - size);
        if (count <= 0) {
            return false;
        }
        size += (size_t)count;
        text[size] = '\0';
        const char *end = strstr(text, "\r\n\r\n");
        const char *length = strstr(text, "Content-Length:");
        if (end && length &&
            strlen(end + 4) >= strtoul(length + strlen("Content-Length:"), NULL, 10)) {
            return true;
        }
    }
    return false;
}

static enum kind kind_of(const char *request)
{
    if (strstr(request, "Weir-Key: dead")) {
        return KIND_DEAD;
    }
    return strstr(request, "Weir-Key: slow") ? KIND_SLOW : KIND_OTHER;
}

static void *serve(void *argument)
{
    static const struct timespec takes[KINDS] = {
        [KIND_SLOW] = {.tv_sec = 1}, [KIND_OTHER] = {.tv_nsec = 10000000}};
    int fd = *(int *)argument;
    free(argument);
    char request[MAX_REQUEST + 1];
    while (read_request(fd, request)) {
        enum kind kind = kind_of(request);
        if (kind != KIND_DEAD) {
            nanosleep(&takes[kind], NULL);
        }
        answered[kind]++;
        dprintf(fd, "HTTP/1.1 %d Status\r\nContent-Length: 0\r\n\r\n",
                kind == KIND_DEAD && !healed ? 500 : 200);
    }
    close(fd);
    return NULL;
}

static void *take_connections(void *listener)
{
    for (;;) {
        pthread_t thread;
        int *fd = malloc(sizeof *fd);
        if (!fd || (*fd = accept(*(int *)listener, NULL, NULL)) < 0 ||
            pthread_create(&thread, NULL, serve, fd) != 0) {
            perror("slow_receiver");
            _exit(1);
        }
        pthread_detach(thread);
    }
}

static void print_counts(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%.6f %llu %llu %llu\n", (double)now.tv_sec + (double)now.tv_nsec / 1e9,
           answered[KIND_DEAD], answered[KIND_SLOW], answered[KIND_OTHER]);
}

int main(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    static int listener;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    pthread_t thread;
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0 ||
        pthread_create(&thread, NULL, take_connections, &listener) != 0) {
        perror("slow_receiver");
        return 1;
    }
    printf("%d\n", ntohs(address.sin_port));
    for (int number; fflush(stdout) == 0 && sigwait(&signals, &number) == 0;) {
        if (number == SIGUSR1) {
            healed = true;
        } else {
            print_counts();
        }
    }
    return 1;
}
