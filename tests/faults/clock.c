// Preloaded, this shifts the wall clock of one process by the seconds in the file $CLOCK_OFFSET.
// With $CLOCK_IS_SET, it also says that a time service has set that clock.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int adjtimex(void *state) {
    return getenv("CLOCK_IS_SET") ? 0 : syscall(SYS_clock_adjtime, CLOCK_REALTIME, state);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = syscall(SYS_clock_gettime, clock, now);
    FILE *file = clock == CLOCK_REALTIME ? fopen(getenv("CLOCK_OFFSET"), "r") : NULL;
    long offset;
    if (file) {
        if (fscanf(file, "%ld", &offset) == 1) now->tv_sec += offset;
        fclose(file);
    }
    return status;
}
