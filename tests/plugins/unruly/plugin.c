/* Gives back the map's payload, after doing whatever the event's `text` says. */
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "towline_plugin.h"

static void *volatile kept;
static volatile int forever = 1;
static bool is_wild;

static int dive(int depth) {
    volatile char frame[512];
    frame[depth % 512] = 1;
    return forever ? dive(depth + 1) + frame[depth % 512] : 0;
}

static void take(size_t size) {
    if (!(kept = malloc(size))) {
        fputs("out of memory\n", stderr);
        abort();
    }
    memset(kept, 1, size);
}

static void look_around(void) {
    uint64_t first, second;
    bool has_randomness = !getentropy(&first, sizeof first) && !getentropy(&second, sizeof second) && first != second;
    printf("files %d, secret %d, clock %d, randomness %d\n", open("towline.yaml", O_RDONLY) >= 0, getenv("SECRET") != NULL,
           time(NULL) > 1700000000, has_randomness);
}

static void act(const tl_event *event) {
    tl_bytes text = tl_text(tl_find(event->fields, "text"));
    is_wild = tl_is(text, "wild");
    if (tl_is(text, "loop")) while (forever) continue;
    if (tl_is(text, "sleep")) sleep(3600);
    if (tl_is(text, "slow")) usleep(100000);
    if (tl_is(text, "abort")) abort();
    if (tl_is(text, "exit")) exit(7);
    if (tl_is(text, "stack")) dive(0);
    if (tl_is(text, "segfault")) *(volatile int *)(intptr_t)-(64 * forever) = 1;
    if (tl_is(text, "grow")) while (forever) take(1 << 20);
    if (tl_is(text, "leak")) take(1 << 20);
    if (tl_is(text, "look")) look_around();
    if (tl_is(text, "json")) tl_payload(TL_JSON, "{\"a\"", 4);
#ifndef __wasm__
    if (tl_is(text, "orphan") && !fork()) printf("child %d\n", getpid()), close(3), sleep(600), _exit(0);
    if (tl_is(text, "orphan")) usleep(100000), abort();
#endif
    if (tl_is(text, "header")) tl_header("X-Note", "a\r\nX-Forged: 1");
    for (int i = 0; tl_is(text, "flood") && i < 1 << 17; i++) tl_payload(TL_TEXT, "0123456789", 10);
    for (int i = 0; tl_is(text, "chatter") && i < 5000; i++) tl_log("line \033[2J%d", i);
    tl_payload(TL_TEXT, event->bytes.data, event->bytes.size);
}

static const tl_transform transforms[] = {{"act", act, NULL}};

/* These are written out, so that the reply's address can be a wild one. */
TL_EXPORT_(towline_contract) uint32_t towline_contract(void) { return TL_CONTRACT; }
TL_EXPORT_(towline_input) uint8_t *towline_input(uint32_t size) { return tl_input_.data = realloc(tl_input_.data, size); }
TL_EXPORT_(towline_call) const uint8_t *towline_call(uint32_t size) {
    const uint8_t *reply = tl_call_(transforms, 1, size);
    return is_wild ? (const uint8_t *)(intptr_t)-64 : reply;
}
