// A simulated Intel DRM device with EU stall sampling: libdrm_sim.so, built from drm_*.c and preloaded. It follows
// Linux's xe driver and Intel's out-of-tree i915. Processes that share TEST_DRM_ROOT share one machine.
//
//   TEST_DRM_ROOT          a folder for its files (required)
//   TEST_DRM_DRIVER        xe (default), xe-old (before Linux 6.15), i915-prelim, or i915 (upstream)
//   TEST_DRM_PARANOID=1    the driver's sysctl forbids sampling
//   TEST_DRM_VIRTUAL=1     xe only: the cards are virtual functions
//   TEST_DRM_NODE_DENIED=1 render nodes cannot be opened
//   TEST_DRM_NO_NODE=1     sysfs lists the cards but /dev/dri is absent, as in a container
//   TEST_DRM_BUSY=1        another client has every stream
//   TEST_DRM_CORES         Xe cores of a GT (16)
//   TEST_DRM_RING_RECORDS  records that a core's ring holds, whatever the driver says of its size
//   TEST_DRM_HZ            the kernel's tick rate (250), to which xe's timer is rounded
//   TEST_DRM_RESET_AFTER   xe only: the GT is reset once, after this many records
//   TEST_DRM_LOG           a file that gets a line for each open, enable, disable and close, and for each stream that
//                          a process still holds at exit
//
// A client's mistake prints a line that starts with "drm_sim: violation:".
#pragma once
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu.h"

#pragma GCC visibility push(hidden)

// Functions that stand for the kernel's return a negative errno, as those do.

// drm_libc.c
#define INTERPOSED(each)                                                                                        \
    each(open) each(open64) each(openat) each(openat64) each(fopen) each(fopen64) each(opendir) each(stat)      \
    each(stat64) each(lstat) each(lstat64) each(statx) each(access) each(readlink) each(ioctl) each(read)       \
    each(poll) each(close)
#define MEMBER(name) typeof(name) *name;
struct libc {
    INTERPOSED(MEMBER)
};
#undef MEMBER
const struct libc *libc(void);

// drm_machine.c
enum driver { XE, XE_OLD, I915_PRELIM, I915 };
enum { MAX_CORES = 64, MAX_RING_RECORDS = 8192, RECORD_BYTES = 64 };

struct file_id {
    dev_t device;
    ino_t inode;
};

struct machine {
    const char *root, *log;
    const struct gpu_platform *platform;
    enum driver driver;
    bool is_xe, is_paranoid, is_virtual, denies_nodes, hides_nodes, is_busy;
    unsigned cards, tiles, cores, ring_records, tick_hz, reset_after_records;
    struct file_id nodes[GPU_MAX_CARDS], streams[GPU_MAX_CARDS][GPU_MAX_TILES];
};

const struct machine *machine(void);
// Where a path of the simulated machine really is; any other path is returned as it is.
const char *redirected(const char *path, char room[PATH_MAX]);
void stream_path(char path[PATH_MAX], unsigned card, unsigned tile, const char *suffix);
bool is_file(const struct stat *status, struct file_id id);
__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);
// Whether an ioctl has the expected number. One that differs only in size or direction is a violation.
bool is_request(unsigned request, unsigned expected);

// drm_records.c
void encode_record(uint8_t record[RECORD_BYTES], uint64_t gpu_address, const uint8_t counts[GPU_REASONS]);

// drm_stream.c
struct stream_settings {
    unsigned card, tile, gt_id;
    unsigned rate_multiplier, wake_records, ring_bytes;
    uint64_t timer_ns;
    int open_flags;
    bool starts_enabled;
};

struct stream;
int stream_open(const struct stream_settings *settings);
// Null unless the descriptor is a stream's.
struct stream *stream_of(int fd);
int stream_ioctl(struct stream *stream, unsigned request);
ssize_t stream_read(struct stream *stream, uint8_t *buffer, size_t bytes, bool blocks);
bool stream_is_readable(struct stream *stream);
void stream_descriptor_closed(struct stream *stream);
void stream_held_at_exit(struct stream *stream);

// drm_xe.c and drm_i915.c
int xe_ioctl(unsigned request, void *argument, unsigned card);
int i915_ioctl(unsigned request, void *argument, unsigned card);

#pragma GCC visibility pop
