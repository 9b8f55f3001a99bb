// The workload of scale.py: launches from many stacks in turn, on the driver that does nothing.
// Usage: aiflame record -- scale_worker STACKS LAUNCHES
//
// A launch from stack n takes 1000 + n ns. A line of JSON gives the footprint before the first launch, after every
// 100,000, and once the collector has written the last.
#include "null_driver.h"
#include "rounds.h"

#include <glob.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

// With the frames above and below the levels, a stack has 64. Each stack ends in TAIL levels that are its own.
enum { LEVELS = 59, BITS = 20, TAIL = 6, LAUNCHES_A_SAMPLE = 100000 };

static FRAME void launch(long stack) {
    LAUNCH_THROUGH(layer, 1000 + stack);
}

// The names of a stack's frames spell its number, from the highest bit.
typedef void Level(int depth, long stack);
static Level zero, one;
#define DEFINE_LEVEL(name)                                                \
    static FRAME void name(int depth, long stack) {                       \
        static Level *const by_bit[] = {zero, one};                       \
        if (depth == 0)                                                   \
            launch(stack);                                                \
        else                                                              \
            by_bit[stack << TAIL >> (depth - 1) & 1](depth - 1, stack);   \
    }
DEFINE_LEVEL(zero)
DEFINE_LEVEL(one)

static double status_mb(const char *format) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib = 0;
    while (fgets(line, sizeof line, status) && sscanf(line, format, &kib) != 1)
        continue;
    fclose(status);
    return kib * 1024 / 1e6;
}

static double recording_mb(void) {
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/*.aiflame", getenv("AIFLAME_OUTPUT"));
    glob_t found;
    struct stat file = {0};
    if (!glob(pattern, 0, NULL, &found))
        stat(found.gl_pathv[0], &file);
    globfree(&found);
    return file.st_size / 1e6;
}

static void show_footprint(long launches) {
    // These are sums over all arenas: the blocks in use, and those that have a mapping of their own.
    struct mallinfo2 heap = mallinfo2();
    printf("{\"launches\": %ld, \"thread_seconds\": %f, \"process_seconds\": %f, \"heap_mb\": %f, \"resident_mb\": %f, "
           "\"peak_resident_mb\": %f, \"file_mb\": %f}\n",
           launches, seconds(CLOCK_THREAD_CPUTIME_ID), seconds(CLOCK_PROCESS_CPUTIME_ID), (heap.uordblks + heap.hblkhd) / 1e6,
           status_mb("VmRSS: %ld"), status_mb("VmHWM: %ld"), recording_mb());
}

int main(int count, char **arguments) {
    long stacks = count == 3 ? atol(arguments[1]) : 0, launches = count == 3 ? atol(arguments[2]) : 0;
    if (stacks < 1 || stacks > 1 << BITS) {
        fprintf(stderr, "usage: scale_worker STACKS LAUNCHES, with at most %d stacks\n", 1 << BITS);
        return 2;
    }
    join_layer();
    for (long made = 0; made < launches; made++) {
        if (made % LAUNCHES_A_SAMPLE == 0)
            show_footprint(made);
        zero(LEVELS - 1, made % stacks);
    }
    // The collector writes every 400 ms.
    usleep(500000);
    show_footprint(launches);
}
