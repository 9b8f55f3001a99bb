// The simulated machine's settings, and the folder that stands for its /dev, /sys and /proc.
#include "drm_sim.h"

#include <pthread.h>
#include <stdarg.h>

static struct machine the_machine;

static void fail(const char *what) {
    fprintf(stderr, "drm_sim: %s: %s\n", what, strerror(errno));
    abort();
}

void violation(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "drm_sim: violation: %s\n", text);
}

bool is_request(unsigned request, unsigned expected) {
    if (request != expected && _IOC_NR(request) == _IOC_NR(expected))
        violation("ioctl %#x has a struct of %u bytes; expected %#x, with %u", request, _IOC_SIZE(request), expected,
                  _IOC_SIZE(expected));
    return request == expected;
}

bool is_file(const struct stat *status, struct file_id id) {
    return status->st_dev == id.device && status->st_ino == id.inode;
}

// A path under the root, whose folders then exist. It is valid until the next call.
__attribute__((format(printf, 1, 2))) static const char *place(const char *format, ...) {
    static char path[PATH_MAX];
    int root_length = snprintf(path, sizeof path, "%s/", the_machine.root);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + root_length, sizeof path - root_length, format, arguments);
    va_end(arguments);
    for (char *slash = path + root_length - 1; slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(path, 0777) && errno != EEXIST) fail(path);
        *slash = '/';
    }
    return path;
}

// Replaced whole, since another process may be reading it.
static void put_number(const char *path, const char *format, unsigned number) {
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/draft.%d", the_machine.root, getpid());
    int fd = libc()->open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || dprintf(fd, format, number) < 0 || libc()->close(fd) || rename(draft, path)) fail(path);
}

static void put_link(const char *path, const char *target) {
    if (symlink(target, path) && errno != EEXIST) fail(path);
}

// Descriptors are recognised by their file, which lets them be duplicated and inherited behind our back.
static struct file_id put_device(const char *path) {
    struct stat status;
    int fd = libc()->open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || fstat(fd, &status) || libc()->close(fd)) fail(path);
    return (struct file_id){status.st_dev, status.st_ino};
}

#define PCI_DEVICE "sys/bus/pci/devices/0000:%02x:00.0"

static void put_pci_device(unsigned bus, unsigned vendor, unsigned device, unsigned class, unsigned card_number) {
    put_number(place(PCI_DEVICE "/vendor", bus), "0x%04x\n", vendor);
    put_number(place(PCI_DEVICE "/device", bus), "0x%04x\n", device);
    put_number(place(PCI_DEVICE "/class", bus), "0x%06x\n", class);
    put_number(place(PCI_DEVICE "/drm/card%u/dev", bus, card_number), "226:%u\n", card_number);
    put_link(place(PCI_DEVICE "/drm/card%u/device", bus, card_number), "../..");
    char target[96];
    snprintf(target, sizeof target, "../../../" PCI_DEVICE "/drm/card%u", bus, card_number);
    put_link(place("sys/class/drm/card%u", card_number), target);
}

static void put_card(unsigned card) {
    unsigned bus = GPU_FIRST_BUS + card, node = GPU_FIRST_RENDER_NODE + card;
    put_pci_device(bus, GPU_VENDOR_ID, the_machine.platform->pci_id, 0x038000, card + 1);
    put_number(place(PCI_DEVICE "/drm/renderD%u/dev", bus, node), "226:%u\n", node);
    put_link(place(PCI_DEVICE "/drm/renderD%u/device", bus, node), "../..");
    put_link(place(PCI_DEVICE "/driver", bus), the_machine.is_xe ? "../../drivers/xe" : "../../drivers/i915");
    char target[96];
    snprintf(target, sizeof target, "../../../" PCI_DEVICE "/drm/renderD%u", bus, node);
    put_link(place("sys/class/drm/renderD%u", node), target);
    the_machine.nodes[card] = put_device(place("dev/dri/renderD%u", node));
    for (unsigned tile = 0; tile < the_machine.tiles; tile++) {
        char path[PATH_MAX];
        stream_path(path, card, tile, "stream");
        the_machine.streams[card][tile] = put_device(path);
    }
}

void stream_path(char path[PATH_MAX], unsigned card, unsigned tile, const char *suffix) {
    snprintf(path, PATH_MAX, "%s/card%u-tile%u.%s", the_machine.root, card, tile, suffix);
}

static bool is_set(const char *variable) {
    const char *text = getenv(variable);
    return text && !strcmp(text, "1");
}

static enum driver chosen_driver(void) {
    static const char *const names[] = {[XE] = "xe", [XE_OLD] = "xe-old", [I915_PRELIM] = "i915-prelim", "i915"};
    const char *name = getenv("TEST_DRM_DRIVER");
    for (enum driver driver = XE; driver <= I915; driver++)
        if (!name || !strcmp(name, names[driver])) return driver;
    fprintf(stderr, "TEST_DRM_DRIVER: there is no %s\n", name);
    abort();
}

// The program may change its folder later.
static const char *absolute(const char *path) {
    char folder[PATH_MAX], *joined;
    if (!path) return NULL;
    if (path[0] == '/') return strdup(path);
    if (!getcwd(folder, sizeof folder) || asprintf(&joined, "%s/%s", folder, path) < 0) fail(path);
    return joined;
}

static void set_up(void) {
    int errno_before = errno;
    enum driver driver = chosen_driver();
    the_machine = (struct machine){
        .root = absolute(getenv("TEST_DRM_ROOT")),
        .log = absolute(getenv("TEST_DRM_LOG")),
        .platform = gpu_platform(),
        .driver = driver,
        .is_xe = driver == XE || driver == XE_OLD,
        .is_paranoid = is_set("TEST_DRM_PARANOID"),
        .is_virtual = is_set("TEST_DRM_VIRTUAL"),
        .denies_nodes = is_set("TEST_DRM_NODE_DENIED"),
        .hides_nodes = is_set("TEST_DRM_NO_NODE"),
        .is_busy = is_set("TEST_DRM_BUSY"),
        .cards = gpu_cards(),
        .tiles = gpu_tiles(),
        .cores = gpu_setting("TEST_DRM_CORES", 16, MAX_CORES),
        .ring_records = gpu_setting("TEST_DRM_RING_RECORDS", MAX_RING_RECORDS, MAX_RING_RECORDS),
        .tick_hz = gpu_setting("TEST_DRM_HZ", 250, 1000),
        .reset_after_records = gpu_setting("TEST_DRM_RESET_AFTER", UINT_MAX, UINT_MAX),
    };
    if (!the_machine.root) {
        fputs("drm_sim: TEST_DRM_ROOT is not set\n", stderr);
        abort();
    }
    // Both modules are loaded, as is common, and the other one keeps its default.
    put_number(place("proc/sys/dev/xe/observation_paranoid"), "%u\n", !the_machine.is_xe || the_machine.is_paranoid);
    put_number(place("proc/sys/dev/i915/perf_stream_paranoid"), "%u\n", the_machine.is_xe || the_machine.is_paranoid);
    // A server's first card is its management controller's, which has no render node.
    put_pci_device(0x02, 0x1a03, 0x2000, 0x030000, 0);
    for (unsigned card = 0; card < the_machine.cards; card++) put_card(card);
    errno = errno_before;
}

const struct machine *machine(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return &the_machine;
}

const char *redirected(const char *path, char room[PATH_MAX]) {
    static const char *const folders[] = {"/dev/dri", "/sys/bus/pci/devices", "/sys/class/drm", "/proc/sys/dev/xe",
                                          "/proc/sys/dev/i915"};
    // Rust's std passes a null path to see whether statx exists.
    for (size_t i = 0; path && i < sizeof folders / sizeof *folders; i++) {
        size_t length = strlen(folders[i]);
        if (strncmp(path, folders[i], length) || (path[length] && path[length] != '/')) continue;
        snprintf(room, PATH_MAX, "%s%s%s", machine()->root, i == 0 && machine()->hides_nodes ? "/absent" : "", path);
        return room;
    }
    return path;
}
