// Launches from the stacks of frames.c that its input names, on the first thread and then on another. Each line is a
// library's letter and a letter for each frame, and becomes the kernel's name.
#include "launch.h"

#include <pthread.h>

struct walk {
    const unsigned char *script;
    size_t length;
    void (*leaf)(void *);
    void *argument;
    void *other_library;
};

void descend(const struct walk *walk, size_t at);

static SITE void *walk_all(void *path) {
    FILE *input = fopen(path, "r");
    char line[64], name[] = "./frames-?.so", *letter = strchr(name, '?');
    void *library = NULL, *other = NULL;
    long reloads_in_place = 0;
    while (fscanf(input, "%63s", line) == 1) {
        if (*letter != line[0]) {
            assert(!library || dlclose(library) == 0);
            *letter = line[0];
            assert((library = dlopen(name, RTLD_NOW)));
            reloads_in_place += other == dlsym(library, "descend");
            other = dlsym(library, "descend");
        }
        unsigned char script[64];
        size_t length = strlen(line + 1);
        for (size_t at = 0; at < length; at++) script[at] = line[1 + at] - 'A';
        descend(&(struct walk){script, length, launch, line, other}, 0);
    }
    dlclose(library);
    return (void *)reloads_in_place;
}

// A signature has few bits, so one may be 0.
static int signs_addresses(void) {
    for (uint64_t plain = 4; plain < 64; plain += 4) {
        register uint64_t address __asm__("x30") = plain;
        __asm__ volatile("hint #25 // paciasp" : "+r"(address));
        if (address != plain) return 1;
    }
    return 0;
}

SITE int main(int count, char **arguments) {
    assert(count == 2);
    pthread_t thread;
    void *reloads_in_place;
    walk_all(arguments[1]);
    pthread_create(&thread, NULL, walk_all, arguments[1]);
    pthread_join(thread, &reloads_in_place);

    printf("%ld %d\n", (long)reloads_in_place, signs_addresses());
}
