// Usage: hazards CASE..., which are run in turn. They are in the other files here.
#include "cases.h"

#include <dlfcn.h>

#define DEFINE_SITE(name, launches)                     \
    SITE void name(void) {                              \
        for (int i = 0; i < launches; i++) enqueue(0);  \
        wait_for(0);                                    \
    }
DEFINE_SITE(once, 1)
DEFINE_SITE(twice, 2)
DEFINE_SITE(thrice, 3)

static pthread_t background[2];
static long background_launches;

static SITE void *in_background(void *lane) {
    for (long done = 1; done <= background_launches || background_launches < 0; done++) {
        enqueue((long)lane);
        if (done % 10 == 0) wait_for((long)lane);
    }
    return NULL;
}

void start_background(long launches) {
    background_launches = launches;
    for (long i = 0; i < 2; i++) EXPECT(!pthread_create(&background[i], NULL, in_background, (void *)(i + 1)));
}

void join_background(void) {
    for (int i = 0; i < 2; i++) EXPECT(!pthread_join(background[i], NULL));
}

static SITE void *on_thread(void *work) {
    ((void (*)(void))work)();
    return NULL;
}

void run_thread(void (*work)(void), size_t stack_bytes) {
    pthread_attr_t attributes;
    pthread_t thread;
    EXPECT(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_bytes));
    EXPECT(!pthread_create(&thread, &attributes, on_thread, work) && !pthread_join(thread, NULL));
}

void await_test(void) {
    while (read(STDIN_FILENO, &(char){0}, 1) != 0) {}
}

int status_of(pid_t child) {
    int status;
    EXPECT(waitpid(child, &status, 0) == child);
    return status;
}

// For what is lost if the process ends without flushing it, or on a thread that cannot.
void print_unflushed(void) { printf("unflushed"); }

#ifdef OWN_SANITIZER_OPTIONS
const char *__asan_default_options(void) { return "detect_leaks=1"; }
#endif

SITE int main(int count, char **cases) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int index = 1; index < count; index++) {
        void (*run)(void) = dlsym(RTLD_DEFAULT, cases[index]);
        EXPECT(run);
        run();
    }
}
