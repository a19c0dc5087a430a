/* Preloaded into a node to make its disk and wall clock misbehave. Each fault is on while a file of
 * its name exists in the folder $FAULTS. With $CRASH_THREAD, the fault `crash` makes the next thread of that name panic. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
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

/* A thread that syncs crashes only right after a sync, where it holds no lock. */
static __thread int may_crash = 1, has_synced;

int fdatasync(int fd) {
    may_crash = has_synced = 1;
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

static void hang_in_staging(const char *path) {
    while (strstr(path, "staging") && is_on("hold-staging")) usleep(1000);
}

DIR *opendir(const char *path) {
    hang_in_staging(path);
    return ((DIR * (*)(const char *)) dlsym(RTLD_NEXT, "opendir"))(path);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    hang_in_staging(path);
    while (strstr(path, "/logs/") && is_on("hold-logs")) usleep(1000);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static int is_to_crash(void) {
    const char *wanted = getenv("CRASH_THREAD");
    char name[16] = "";
    if (!may_crash) return 0;
    may_crash = !has_synced;
    return wanted && prctl(PR_GET_NAME, name) == 0 && strcmp(name, wanted) == 0 && unlink(path_of("crash")) == 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock == CLOCK_MONOTONIC && is_to_crash()) return fail(EINVAL);
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += 86400 * (is_on("day-ahead") - is_on("day-behind"));
    if (clock == CLOCK_REALTIME && is_on("year-1970")) time->tv_sec %= 86400;
    return result;
}
