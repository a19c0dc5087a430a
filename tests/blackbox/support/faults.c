/* Preloaded into a node to make its disk and wall clock misbehave. Each fault is on while a file of
 * its name exists in the folder $FAULTS. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char *path_of(const char *name) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), name);
    return path;
}

static int is_on(const char *fault) { return access(path_of(fault), F_OK) == 0; }

static int fail(int error) {
    errno = error;
    return -1;
}

int fdatasync(int fd) {
    int tally = open(path_of("syncs"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (write(tally, ".", 1) != 1) abort();
    close(tally);
    if (is_on("slow-sync")) usleep(10000);
    while (is_on("hold-sync")) usleep(1000);
    return is_on("fail-sync") ? fail(EIO) : syscall(SYS_fdatasync, fd);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t length) {
    return is_on("disk-full") ? fail(ENOSPC) : syscall(SYS_fallocate, fd, mode, offset, length);
}

int statvfs64(const char *path, struct statvfs64 *disk) {
    (void)path;
    *disk = (struct statvfs64){.f_frsize = 1000000, .f_blocks = 10000, .f_bavail = is_on("disk-short") ? 100 : 5000};
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += 86400 * (is_on("day-ahead") - is_on("day-behind"));
    return result;
}
