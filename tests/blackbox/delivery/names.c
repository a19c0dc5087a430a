/* Preloaded into a node, so that the name two.localhost has the loopback addresses $FIRST_IP and $SECOND_IP. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

typedef int Lookup(const char *, const char *, const struct addrinfo *, struct addrinfo **);

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    Lookup *look_up = (Lookup *)dlsym(RTLD_NEXT, "getaddrinfo");
    if (!name || strcmp(name, "two.localhost") != 0) return look_up(name, service, hints, found);
    int error = look_up(getenv("FIRST_IP"), service, hints, found);
    if (error) return error;
    struct addrinfo **end = found;
    while (*end) end = &(*end)->ai_next;
    return look_up(getenv("SECOND_IP"), service, hints, end);
}
