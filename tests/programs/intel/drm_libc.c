// The libc calls by which a program reaches the simulated device. All else is passed on.
// Fortified headers define some of these functions inline.
#undef _FORTIFY_SOURCE
#include "drm_sim.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>

// Until a render node is used, or a stream inherited, no descriptor needs a look.
static atomic_bool may_hold_streams;

// All at once: a later dlsym could wait for the loader's lock where the real call would not.
const struct libc *libc(void) {
    static struct libc next;
    static atomic_bool is_found;
    if (!is_found) {
#define FIND(name) next.name = dlsym(RTLD_NEXT, #name);
        INTERPOSED(FIND)
        is_found = true;
    }
    return &next;
}

static long with_errno(long result) {
    if (result >= 0) return result;
    errno = -result;
    return -1;
}

static struct stream *held_stream(int fd) { return may_hold_streams ? stream_of(fd) : NULL; }

#define REDIRECTED(path) redirected(path, (char[PATH_MAX]){0})

static bool is_denied(const char *path) {
    static const char nodes[] = "/dev/dri/renderD";
    return !strncmp(path, nodes, strlen(nodes)) && machine()->denies_nodes && !libc()->access(REDIRECTED(path), F_OK);
}

#define OPEN_BODY(name, ...)                                                                             \
    {                                                                                                    \
        va_list rest;                                                                                    \
        va_start(rest, flags);                                                                           \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;    \
        va_end(rest);                                                                                    \
        return is_denied(path) ? with_errno(-EACCES) : libc()->name(__VA_ARGS__, flags, mode);           \
    }

int open(const char *path, int flags, ...) OPEN_BODY(open, REDIRECTED(path))
int open64(const char *path, int flags, ...) OPEN_BODY(open64, REDIRECTED(path))
int openat(int folder, const char *path, int flags, ...) OPEN_BODY(openat, folder, REDIRECTED(path))
int openat64(int folder, const char *path, int flags, ...) OPEN_BODY(openat64, folder, REDIRECTED(path))

FILE *fopen(const char *path, const char *mode) { return libc()->fopen(REDIRECTED(path), mode); }
FILE *fopen64(const char *path, const char *mode) { return libc()->fopen64(REDIRECTED(path), mode); }
DIR *opendir(const char *path) { return libc()->opendir(REDIRECTED(path)); }
int stat(const char *path, struct stat *status) { return libc()->stat(REDIRECTED(path), status); }
int stat64(const char *path, struct stat64 *status) { return libc()->stat64(REDIRECTED(path), status); }
int lstat(const char *path, struct stat *status) { return libc()->lstat(REDIRECTED(path), status); }
int lstat64(const char *path, struct stat64 *status) { return libc()->lstat64(REDIRECTED(path), status); }
ssize_t readlink(const char *path, char *to, size_t bytes) { return libc()->readlink(REDIRECTED(path), to, bytes); }

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    return libc()->statx(folder, REDIRECTED(path), flags, mask, status);
}

int access(const char *path, int mode) {
    return mode != F_OK && is_denied(path) ? with_errno(-EACCES) : libc()->access(REDIRECTED(path), mode);
}

struct version {
    int major, minor, patch;
    struct text {
        size_t length;
        char *bytes;
    } name, date, description;
};

// The kernel writes no terminator, and gives the whole length even if less fits.
static void copy_text(struct text *to, const char *text) {
    size_t length = strlen(text);
    if (to->bytes) memcpy(to->bytes, text, length < to->length ? length : to->length);
    to->length = length;
}

static int get_version(struct version *version) {
    bool is_xe = machine()->is_xe;
    version->major = 1;
    version->minor = is_xe ? 1 : 6;
    version->patch = 0;
    copy_text(&version->name, is_xe ? "xe" : "i915");
    copy_text(&version->date, is_xe ? "0" : "20201103");
    copy_text(&version->description, is_xe ? "Intel Xe Graphics" : "Intel Graphics");
    return 0;
}

static int node_ioctl(unsigned request, void *argument, unsigned card) {
    if (!argument) return -EFAULT;
    if (is_request(request, _IOWR('d', 0, struct version))) return get_version(argument);
    may_hold_streams = true;
    return (machine()->is_xe ? xe_ioctl : i915_ioctl)(request, argument, card);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    // The kernel answers these for any file, before its driver is asked.
    bool is_generic = request == FIONBIO || request == FIOCLEX || request == FIONCLEX;
    struct stream *stream = is_generic ? NULL : held_stream(fd);
    if (stream) return with_errno(stream_ioctl(stream, request));
    struct stat status;
    if (_IOC_TYPE(request) == 'd' && !fstat(fd, &status))
        for (unsigned card = 0; card < machine()->cards; card++)
            if (is_file(&status, machine()->nodes[card])) return with_errno(node_ioctl(request, argument, card));
    return libc()->ioctl(fd, request, argument);
}

ssize_t read(int fd, void *buffer, size_t bytes) {
    struct stream *stream = held_stream(fd);
    if (!stream) return libc()->read(fd, buffer, bytes);
    return with_errno(stream_read(stream, buffer, bytes, !(fcntl(fd, F_GETFL) & O_NONBLOCK)));
}

// The file behind a stream is always ready, so the kernel is asked only about the other descriptors.
static int poll_once(struct pollfd *fds, nfds_t count, int timeout_ms) {
    struct pollfd others[count];
    int ready = 0;
    for (nfds_t i = 0; i < count; i++) {
        struct stream *stream = held_stream(fds[i].fd);
        others[i] = (struct pollfd){stream ? -1 : fds[i].fd, fds[i].events, 0};
        fds[i].revents = stream && stream_is_readable(stream) ? fds[i].events & POLLIN : 0;
        ready += fds[i].revents != 0;
    }
    int others_ready = libc()->poll(others, count, ready ? 0 : timeout_ms);
    for (nfds_t i = 0; i < count; i++) fds[i].revents |= others[i].revents;
    return others_ready < 0 ? -1 : ready + others_ready;
}

// glibc declares the array as only written, though it is read too.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
int poll(struct pollfd *fds, nfds_t count, int timeout_ms) {
    bool has_stream = false;
    for (nfds_t i = 0; i < count; i++) has_stream |= held_stream(fds[i].fd) != NULL;
    if (!has_stream) return libc()->poll(fds, count, timeout_ms);
    for (long waited_ms = 0;; waited_ms++) {
        bool is_last = waited_ms == timeout_ms;
        int ready = poll_once(fds, count, is_last ? 0 : 1);
        if (ready || is_last) return ready;
    }
}
#pragma GCC diagnostic pop

int close(int fd) {
    struct stream *stream = held_stream(fd);
    int result = libc()->close(fd);
    if (stream) stream_descriptor_closed(stream);
    return result;
}

static void for_each_held_stream(void (*visit)(struct stream *)) {
    DIR *descriptors = libc()->opendir("/proc/self/fd");
    if (!descriptors) return;
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        struct stream *stream = entry->d_name[0] == '.' ? NULL : stream_of(atoi(entry->d_name));
        if (stream) visit(stream);
    }
    closedir(descriptors);
}

static void report_inherited(struct stream *stream) {
    (void)stream;
    may_hold_streams = true;
    violation("a stream without close-on-exec was inherited by %s", program_invocation_name);
}

static void at_exit(int status, void *unused) {
    (void)status, (void)unused;
    if (may_hold_streams) for_each_held_stream(stream_held_at_exit);
}

// Looking from the new program catches every way to exec. The exit handler runs after those of a library that is
// earlier in LD_PRELOAD, whose constructor comes later.
__attribute__((constructor)) static void at_load(void) {
    machine();
    for_each_held_stream(report_inherited);
    on_exit(at_exit, NULL);
}
