// Prints the error of spawning a file without `#!`. Only the oldest version of each call gives that to a shell.
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void spawn_by(__typeof__(posix_spawn) *spawn) {
    pid_t child;
    int status = 0, error = spawn(&child, "./text", NULL, NULL, (char *[]){"text", NULL}, (char *[]){NULL});
    if (!error) waitpid(child, &status, 0);
    puts(error || status ? "refused" : "run");
}

int main(void) {
    close(creat("text", 0700));
    spawn_by(posix_spawn), spawn_by(posix_spawnp);
}
