// A GT's stall stream. Its state is in a shared mapping, so it takes the samples of every process. A lock on the
// stream's open file description says whether anyone still holds it, which gives it the lifetime of a kernel file.
#include "drm_sim.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>

enum { ENABLE = _IO('i', 0), DISABLE = _IO('i', 1), CYCLES_A_STEP = 251, I915_OVERFLOW_FLAG = 1 << 8 };

// A read that has had nothing for this long is taken to block for ever.
static const uint64_t TIMEOUT_NS = 2000000000;

// Positions count records, and never wrap. The driver knows only what its timer has seen.
struct ring {
    uint64_t written, seen, read;
    bool has_dropped, drop_is_seen;
};

struct stream {
    pthread_mutex_t mutex;
    bool is_set_up, is_open, is_enabled, is_readable, drop_is_reported, is_reset, reset_is_seen;
    struct stream_settings settings;
    unsigned cores, ring_records;
    uint64_t next_timer_ns, records, samples_written, samples_dropped, samples_read;
    struct ring rings[MAX_CORES];
    struct slot {
        uint8_t record[RECORD_BYTES];
        uint32_t samples;
    } slots[];
};

static struct stream *_Atomic mapped[GPU_MAX_CARDS][GPU_MAX_TILES];

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static struct stream *stream_at(unsigned card, unsigned tile) {
    if (mapped[card][tile]) return mapped[card][tile];
    char path[PATH_MAX];
    stream_path(path, card, tile, "state");
    size_t bytes = sizeof(struct stream) + sizeof(struct slot[MAX_CORES][MAX_RING_RECORDS]);
    int fd = libc()->open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    struct stream *stream = MAP_FAILED;
    if (fd >= 0 && !flock(fd, LOCK_EX) && !ftruncate(fd, bytes))
        stream = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (stream == MAP_FAILED) {
        perror(path);
        abort();
    }
    if (!stream->is_set_up) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&stream->mutex, &attributes);
        stream->is_set_up = true;
    }
    // The mapping would keep the lock.
    flock(fd, LOCK_UN);
    libc()->close(fd);
    return mapped[card][tile] = stream;
}

struct stream *stream_of(int fd) {
    struct stat status;
    if (fstat(fd, &status)) return NULL;
    for (unsigned card = 0; card < machine()->cards; card++)
        for (unsigned tile = 0; tile < machine()->tiles; tile++)
            if (is_file(&status, machine()->streams[card][tile])) return stream_at(card, tile);
    return NULL;
}

static void log_event(const struct stream *stream, const char *event) {
    if (!machine()->log) return;
    int fd = libc()->open(machine()->log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    dprintf(fd, "%s card=%u tile=%u gt=%u rate=%u written=%" PRIu64 " dropped=%" PRIu64 " read=%" PRIu64 " pid=%d\n",
            event, stream->settings.card, stream->settings.tile, stream->settings.gt_id,
            stream->settings.rate_multiplier * CYCLES_A_STEP, stream->samples_written, stream->samples_dropped,
            stream->samples_read, getpid());
    libc()->close(fd);
}

// Every change to a ring comes after this, so running the timer late gives what it would have seen on time.
static void run_timer(struct stream *stream) {
    uint64_t now = now_ns(), waiting = 0;
    if (!stream->is_enabled || now < stream->next_timer_ns) return;
    stream->next_timer_ns = now + stream->settings.timer_ns - (now - stream->next_timer_ns) % stream->settings.timer_ns;
    for (struct ring *ring = stream->rings; ring < stream->rings + stream->cores; ring++) {
        ring->seen = ring->written;
        ring->drop_is_seen |= ring->has_dropped;
        waiting += ring->seen - ring->read;
    }
    stream->reset_is_seen = stream->is_reset;
    stream->is_readable = waiting >= stream->settings.wake_records || stream->reset_is_seen;
}

static void lock(struct stream *stream) {
    if (pthread_mutex_lock(&stream->mutex) == EOWNERDEAD) pthread_mutex_consistent(&stream->mutex);
    run_timer(stream);
}

static void unlock(struct stream *stream) { pthread_mutex_unlock(&stream->mutex); }

static void release_if_unheld(struct stream *stream) {
    if (!stream->is_open) return;
    char path[PATH_MAX];
    stream_path(path, stream->settings.card, stream->settings.tile, "stream");
    struct flock holder = {.l_type = F_WRLCK};
    int fd = libc()->open(path, O_RDONLY | O_CLOEXEC);
    bool is_unheld = fd >= 0 && !fcntl(fd, F_OFD_GETLK, &holder) && holder.l_type == F_UNLCK;
    libc()->close(fd);
    if (!is_unheld) return;
    stream->is_open = stream->is_enabled = false;
    log_event(stream, "close");
}

static void enable(struct stream *stream) {
    if (stream->is_enabled) return;
    // i915 keeps what was not read.
    if (machine()->is_xe) memset(stream->rings, 0, sizeof stream->rings);
    stream->drop_is_reported = stream->is_reset = stream->reset_is_seen = false;
    stream->is_enabled = true;
    stream->next_timer_ns = now_ns() + stream->settings.timer_ns;
    log_event(stream, "enable");
}

static void disable(struct stream *stream) {
    if (!stream->is_enabled) return;
    stream->is_enabled = false;
    for (unsigned core = 0; core < stream->cores; core++) stream->rings[core].has_dropped = false;
    log_event(stream, "disable");
}

static int open_locked(struct stream *stream, const struct stream_settings *settings) {
    release_if_unheld(stream);
    if (stream->is_open || machine()->is_busy) return -EBUSY;
    unsigned ring_records = settings->ring_bytes / RECORD_BYTES;
    if (!settings->wake_records || settings->wake_records > ring_records * machine()->cores) return -EINVAL;
    char path[PATH_MAX];
    stream_path(path, settings->card, settings->tile, "stream");
    int fd = libc()->open(path, O_RDONLY | settings->open_flags);
    if (fd < 0) return -errno;
    if (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK})) {
        perror(path);
        abort();
    }
    stream->is_open = true;
    stream->is_readable = false;
    stream->settings = *settings;
    stream->cores = machine()->cores;
    stream->ring_records = ring_records < machine()->ring_records ? ring_records : machine()->ring_records;
    stream->records = stream->samples_written = stream->samples_dropped = stream->samples_read = 0;
    memset(stream->rings, 0, sizeof stream->rings);
    log_event(stream, "open");
    if (settings->starts_enabled) enable(stream);
    return fd;
}

int stream_open(const struct stream_settings *settings) {
    struct stream *stream = stream_at(settings->card, settings->tile);
    lock(stream);
    int result = open_locked(stream, settings);
    unlock(stream);
    return result;
}

int stream_ioctl(struct stream *stream, unsigned request) {
    if (!is_request(request, ENABLE) && !is_request(request, DISABLE)) return -EINVAL;
    lock(stream);
    (request == ENABLE ? enable : disable)(stream);
    unlock(stream);
    return 0;
}

static struct slot *slot_at(struct stream *stream, unsigned core, uint64_t position) {
    return &stream->slots[core * stream->ring_records + position % stream->ring_records];
}

static size_t read_core(struct stream *stream, unsigned core, uint8_t *buffer, size_t room_bytes) {
    struct ring *ring = &stream->rings[core];
    size_t bytes = 0;
    for (; ring->read < ring->seen && bytes < room_bytes; bytes += RECORD_BYTES) {
        const struct slot *slot = slot_at(stream, core, ring->read++);
        memcpy(buffer + bytes, slot->record, RECORD_BYTES);
        uint16_t subslice_and_flags[] = {core, ring->drop_is_seen ? I915_OVERFLOW_FLAG : 0};
        if (!machine()->is_xe) memcpy(buffer + bytes + 48, subslice_and_flags, sizeof subslice_and_flags);
        stream->samples_read += slot->samples;
    }
    if (ring->drop_is_seen && (bytes || machine()->is_xe)) ring->drop_is_seen = ring->has_dropped = false;
    return bytes;
}

static ssize_t read_locked(struct stream *stream, uint8_t *buffer, size_t room_bytes) {
    if (stream->reset_is_seen) return -ENODEV;
    stream->is_readable = false;
    bool any_drop = false;
    for (unsigned core = 0; core < stream->cores; core++) any_drop |= stream->rings[core].drop_is_seen;
    // While a drop stands, xe fails every other read.
    if (any_drop && machine()->is_xe && (stream->drop_is_reported = !stream->drop_is_reported)) return -EIO;
    size_t bytes = 0;
    for (unsigned core = 0; core < stream->cores && bytes < room_bytes; core++)
        bytes += read_core(stream, core, buffer + bytes, room_bytes - bytes);
    return bytes ? (ssize_t)bytes : -EAGAIN;
}

ssize_t stream_read(struct stream *stream, uint8_t *buffer, size_t bytes, bool blocks) {
    if (!stream->is_enabled) return machine()->is_xe ? -EINVAL : -EIO;
    if (bytes % RECORD_BYTES && !machine()->is_xe) violation("a read of %zu bytes makes i915 split a record", bytes);
    bytes -= bytes % RECORD_BYTES;
    if (!bytes) return -EINVAL;
    for (uint64_t deadline_ns = now_ns() + TIMEOUT_NS; now_ns() < deadline_ns;) {
        lock(stream);
        ssize_t result = !blocks || stream->is_readable ? read_locked(stream, buffer, bytes) : -EAGAIN;
        unlock(stream);
        if (!blocks || result != -EAGAIN) return result;
        if (usleep(500)) return -EINTR;
    }
    violation("a blocking read of an idle stream would never return");
    return -EAGAIN;
}

bool stream_is_readable(struct stream *stream) {
    lock(stream);
    bool is_readable = stream->is_readable;
    unlock(stream);
    return is_readable;
}

void stream_descriptor_closed(struct stream *stream) {
    lock(stream);
    release_if_unheld(stream);
    unlock(stream);
}

void stream_held_at_exit(struct stream *stream) { log_event(stream, "exit"); }

// The cores take turns, so a read does not give records in the order of time.
static void write_record(struct stream *stream, uint64_t gpu_address, const uint8_t counts[GPU_REASONS],
                         uint32_t samples) {
    unsigned core = stream->records++ % stream->cores;
    struct ring *ring = &stream->rings[core];
    if (stream->is_reset || ring->written - ring->read == stream->ring_records) {
        ring->has_dropped = true;
        stream->samples_dropped += samples;
    } else {
        struct slot *slot = slot_at(stream, core, ring->written++);
        encode_record(slot->record, gpu_address, counts);
        slot->samples = samples;
        stream->samples_written += samples;
    }
    stream->is_reset |= machine()->is_xe && stream->records == machine()->reset_after_records;
}

void gpu_sample(unsigned card, unsigned tile, uint64_t gpu_address, const uint32_t counts[GPU_REASONS]) {
    if (card >= machine()->cards || tile >= machine()->tiles || gpu_address % 8) {
        violation("no instruction can be at %#" PRIx64 " on tile %u of card %u", gpu_address, tile, card);
        return;
    }
    uint32_t left[GPU_REASONS];
    memcpy(left, counts, sizeof left);
    if (machine()->platform->layout == GPU_LAYOUT_PVC) left[GPU_TDR] = 0;
    struct stream *stream = stream_at(card, tile);
    lock(stream);
    release_if_unheld(stream);
    while (stream->is_enabled) {
        uint8_t part[GPU_REASONS];
        uint32_t samples = 0;
        for (int reason = 0; reason < GPU_REASONS; reason++) {
            part[reason] = left[reason] < UINT8_MAX ? left[reason] : UINT8_MAX;
            left[reason] -= part[reason];
            samples += part[reason];
        }
        if (!samples) break;
        write_record(stream, gpu_address, part, samples);
    }
    unlock(stream);
}

unsigned gpu_sampling_tiles(unsigned card) {
    unsigned enabled = 0;
    for (unsigned tile = 0; card < machine()->cards && tile < machine()->tiles; tile++) {
        struct stream *stream = stream_at(card, tile);
        lock(stream);
        release_if_unheld(stream);
        enabled += stream->is_enabled;
        unlock(stream);
    }
    return enabled;
}
