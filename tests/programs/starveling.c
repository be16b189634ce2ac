/* Runs a consumer or a stream that is short of something, and then again in plenty:
 *
 *     starveling memory SINK OPTION=VALUE...        Weir's own Nth allocation fails
 *     starveling descriptors SINK OPTION=VALUE...   only N more can be opened
 *
 * SINK is an address, "handler", "batch" or "stream"; the last three print each body. Each line of
 * standard input is an N, for which a child runs with its output in the files `out` and `err`. It
 * says there whether the shortage was felt, and fails if it leaves anything behind. The answer is a
 * line with its wait status. */
/* link: -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=strndup,--wrap=free */
/* link: -Wl,--wrap=reallocarray */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>
#include <weir/weir.h>

#define MAX_DESCRIPTORS 256

static atomic_long countdown; /* to the allocation that fails */
static atomic_long blocks;
static atomic_bool felt;

static bool refuses(void)
{
    if (atomic_fetch_sub(&countdown, 1) != 1) {
        return false;
    }
    felt = true;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
void *__wrap_reallocarray(void *old, size_t count, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
char *__real_strndup(const char *text, size_t size), *__wrap_strndup(const char *text, size_t size);
void __real_free(void *block), __wrap_free(void *block);

void *__wrap_malloc(size_t size)
{
    return refuses() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return refuses() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *old, size_t size)
{
    void *block = refuses() ? NULL : __real_realloc(old, size);
    return old ? block : counted(block);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
    return __wrap_realloc(old, count * size);
}

char *__wrap_strdup(const char *text)
{
    return refuses() ? NULL : counted(__real_strdup(text));
}

char *__wrap_strndup(const char *text, size_t size)
{
    return refuses() ? NULL : counted(__real_strndup(text, size));
}

void __wrap_free(void *block)
{
    blocks -= block != NULL;
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static weir_verdict print_body(weir_message *message, void *user)
{
    (void)user;
    puts(weir_message_body(message).data);
    return WEIR_ACK;
}

static weir_verdict print_bodies(weir_batch *batch, void *user)
{
    for (size_t i = 0; i < weir_batch_size(batch); i++) {
        print_body(weir_batch_message(batch, i), user);
    }
    return WEIR_ACK;
}

static void print_log(weir_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    fprintf(stderr, "%s\n", line);
    if (strstr(line, strerror(EMFILE))) {
        felt = true;
    }
}

static weir_status read_stream(const weir_config *config, weir_error *error)
{
    weir_stream *stream;
    weir_status status = weir_stream_open(&stream, config, error);
    if (status != WEIR_OK) {
        return status;
    }
    status = weir_stream_request(stream, WEIR_UNLIMITED, error);
    while (status == WEIR_OK) {
        weir_message *message;
        status = weir_stream_next(stream, &message, WEIR_FOREVER, error);
        if (status == WEIR_OK) {
            status = weir_stream_settle(stream, message, print_body(message, NULL), error);
        }
    }
    weir_status closed = weir_stream_close(stream, error);
    return status == WEIR_CLOSED ? closed : status;
}

static weir_status set_sink(weir_config *config, const char *sink, weir_error *error)
{
    if (strcmp(sink, "handler") == 0) {
        return weir_config_set_handler(config, print_body, NULL, error);
    }
    if (strcmp(sink, "batch") == 0) {
        return weir_config_set_batch_handler(config, print_bodies, NULL, error);
    }
    return weir_config_set(config, "sink", sink, error);
}

static weir_status consume(weir_config *config, const char *sink, weir_error *error)
{
    weir_consumer *consumer;
    weir_status status = set_sink(config, sink, error);
    if (status == WEIR_OK) {
        status = weir_consumer_open(&consumer, config, error);
    }
    if (status == WEIR_OK) {
        status = weir_consumer_run(consumer, error);
        weir_consumer_free(consumer);
    }
    return status;
}

static weir_status run(const char *sink, char **options, weir_error *error)
{
    *error = (weir_error){WEIR_NO_MEMORY, ""};
    weir_config *config = weir_config_new();
    if (!config) {
        strcpy(error->message, "no memory for a config");
        return WEIR_NO_MEMORY;
    }
    weir_status status = weir_config_set_logger(config, print_log, NULL, error);
    for (; *options && status == WEIR_OK; options++) {
        char name[32];
        size_t size = strcspn(*options, "=");
        snprintf(name, sizeof name, "%.*s", (int)size, *options);
        status = weir_config_set(config, name, *options + size + 1, error);
    }
    if (status == WEIR_OK) {
        status =
            strcmp(sink, "stream") == 0 ? read_stream(config, error) : consume(config, sink, error);
    }
    weir_config_free(config);
    return status;
}

static long count_descriptors(void)
{
    long count = 0;
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        count += fcntl(fd, F_GETFD) >= 0;
    }
    return count;
}

static void expect(bool condition, const char *otherwise)
{
    if (!condition) {
        fprintf(stderr, "FAULT: %s\n", otherwise);
        exit(1);
    }
}

static void starve(char **argv, long amount)
{
    expect(freopen("out", "w", stdout) && freopen("err", "w", stderr), "no output");
    setvbuf(stderr, NULL, _IONBF, 0);
    uv_loop_t loop; /* the first one makes a pipe that libuv keeps for good */
    expect(uv_loop_init(&loop) == 0 && uv_loop_close(&loop) == 0, "no loop");
    long descriptors = count_descriptors();
    struct rlimit plenty;
    getrlimit(RLIMIT_NOFILE, &plenty);
    if (strcmp(argv[1], "memory") == 0) {
        countdown = amount;
    } else {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)(descriptors + amount), plenty.rlim_max});
    }
    weir_error error;
    weir_status status = run(argv[2], argv + 3, &error);
    countdown = 0;
    setrlimit(RLIMIT_NOFILE, &plenty);
    fprintf(stderr, "shortage %s\n", felt || status != WEIR_OK ? "felt" : "not felt");
    if (status != WEIR_OK) {
        fprintf(stderr, "error: %s\n", error.message);
        expect(*error.message && error.status == status, "the error was not filled in");
        expect(run(argv[2], argv + 3, &error) == WEIR_OK, error.message);
    }
    expect(blocks == 0, "memory was left, or came from an allocator that is not counted");
    expect(count_descriptors() == descriptors, "a descriptor was left");
    expect(waitpid(-1, NULL, WNOHANG) < 0, "a child was left");
}

int main(int argc, char **argv)
{
    expect(argc > 3, "too few arguments");
    for (char line[24]; fgets(line, sizeof line, stdin);) {
        pid_t child = fork();
        if (child == 0) {
            starve(argv, strtol(line, NULL, 10));
            return 0;
        }
        int status = -1;
        waitpid(child, &status, 0);
        printf("%d\n", status);
        fflush(stdout);
    }
    return 0;
}
