/* Write a Towline payload plugin in C. The same source builds as a WASM module and as a native library.
 *
 *   static void record(const tl_event *event) {
 *       tl_bytes serial = tl_text(tl_find(event->fields, "serial"));
 *       tl_payload(TL_TEXT, serial.data, serial.size);
 *   }
 *   TOWLINE_EXPORT({"record", record, NULL})
 *
 * Include it in one source file. Text is UTF-8 and does not end with a NUL. What an event points to
 * lasts until its transform returns. */
#ifndef TOWLINE_PLUGIN_H
#define TOWLINE_PLUGIN_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TL_CONTRACT = 1,
    TL_NULL = 0, TL_BOOL, TL_INT, TL_UINT, TL_FLOAT, TL_TEXT, TL_BYTES, TL_TIME, TL_LIST, TL_MAP, TL_JSON,
    TL_DESCRIBE = 16, TL_OPEN, TL_EVENT,
    TL_HEADER = 32, TL_LOG, TL_ERROR
};

typedef struct { const uint8_t *data; uint32_t size; } tl_bytes;

/* A named value. The data of a TL_LIST or a TL_MAP is more items. */
typedef struct { uint8_t kind; tl_bytes name, data; } tl_item;

typedef struct {
    tl_bytes map;     /* the map's name */
    tl_bytes id;      /* the first payload's id, as 32 hex digits */
    tl_item time;     /* when the event came in */
    tl_bytes bytes;   /* the map's own payload if it has one, and otherwise the event as it came */
    tl_bytes fields, headers, config; /* items, for tl_find and tl_next */
    tl_bytes metadata; /* where the event came from: items, for tl_metadata and tl_next */
} tl_event;

typedef struct {
    const char *name;
    /* Calls tl_payload for each payload, or not at all to filter the event out, or tl_error. */
    void (*run)(const tl_event *event);
    /* Optional. Sees the config once, before any event, and may reject it with tl_error. */
    void (*open)(tl_bytes config);
} tl_transform;

/* Reading */

static inline uint64_t tl_number_(const uint8_t *bytes, int size) {
    uint64_t number = 0;
    while (size--) number = number << 8 | bytes[size];
    return number;
}

/* Takes the first of `items`, and says whether there was one. */
static inline bool tl_next(tl_bytes *items, tl_item *item) {
    if (items->size < 9) return false;
    uint64_t name = tl_number_(items->data + 1, 4), data = tl_number_(items->data + 5, 4);
    if (9 + name + data > items->size) return false;
    *item = (tl_item){items->data[0], {items->data + 9, (uint32_t)name}, {items->data + 9 + name, (uint32_t)data}};
    items->data += 9 + name + data;
    items->size -= (uint32_t)(9 + name + data);
    return true;
}

static inline bool tl_is(tl_bytes text, const char *word) {
    return text.size == strlen(word) && (!text.size || !memcmp(text.data, word, text.size));
}

/* The item of this name, or one of kind TL_NULL. */
static inline tl_item tl_find(tl_bytes items, const char *name) {
    for (tl_item item; tl_next(&items, &item);)
        if (tl_is(item.name, name)) return item;
    return (tl_item){TL_NULL, {(const uint8_t *)name, (uint32_t)strlen(name)}, {NULL, 0}};
}

static inline int tl_lower_(uint8_t byte) { return byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte; }

/* The item with the first `size` bytes of `name` as its name, or else with that name in another case. */
static inline bool tl_member_(tl_bytes items, const char *name, size_t size, tl_item *found) {
    bool has_any = false;
    for (tl_item item; tl_next(&items, &item);) {
        if (item.name.size != size) continue;
        size_t at = 0;
        while (at < size && tl_lower_(item.name.data[at]) == tl_lower_((uint8_t)name[at])) at++;
        if (at == size && (!has_any || !memcmp(item.name.data, name, size))) *found = item, has_any = true;
    }
    return has_any;
}

/* A fact about where the event came from, such as "file.name" or "http.headers.x-plant", or an item of kind TL_NULL. */
static inline tl_item tl_metadata(const tl_event *event, const char *path) {
    tl_item item = {TL_MAP, {NULL, 0}, event->metadata};
    const char *rest = path;
    /* The third step is a name that a sender chose, which can have points in it. */
    for (int step = 1; item.kind == TL_MAP; step++) {
        size_t size = step < 3 ? strcspn(rest, ".") : strlen(rest);
        if (!tl_member_(item.data, rest, size, &item)) break;
        if (!rest[size]) return item;
        rest += size + 1;
    }
    return (tl_item){TL_NULL, {(const uint8_t *)path, (uint32_t)strlen(path)}, {NULL, 0}};
}

/* Replying */

static struct { uint8_t *data; size_t size, room; } tl_input_, tl_reply_;

static inline void tl_append_(const void *data, size_t size) {
    if (tl_reply_.size + size > tl_reply_.room) {
        tl_reply_.room = 2 * tl_reply_.room + size;
        if (!(tl_reply_.data = (uint8_t *)realloc(tl_reply_.data, tl_reply_.room))) abort();
    }
    if (size) memcpy(tl_reply_.data + tl_reply_.size, data, size);
    tl_reply_.size += size;
}

static inline void tl_put_(uint8_t kind, const char *name, const void *data, size_t size) {
    size_t name_size = strlen(name);
    uint8_t header[9] = {kind};
    for (int i = 0; i < 4; i++) header[1 + i] = (uint8_t)(name_size >> 8 * i), header[5 + i] = (uint8_t)(size >> 8 * i);
    tl_append_(header, sizeof header);
    tl_append_(name, name_size);
    tl_append_(data, size);
}

/* Adds a payload of kind TL_TEXT, TL_BYTES or TL_JSON. The data is copied. */
static inline void tl_payload(uint8_t kind, const void *data, size_t size) { tl_put_(kind, "", data, size); }

/* Adds a header to the next payload. One named as an attribute, such as `priority`, sets that attribute. */
static inline void tl_header(const char *name, const char *value) { tl_put_(TL_HEADER, name, value, strlen(value)); }

/* Whether standard error is the node's log. A line that goes there at once is not lost in a crash. */
static inline bool tl_can_print_(void) {
#ifdef __wasm__
    return true;
#else
    return getenv("TOWLINE_WORKER") != NULL;
#endif
}

__attribute__((format(printf, 2, 3))) static inline void tl_say_(uint8_t kind, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (kind == TL_LOG && tl_can_print_()) fprintf(stderr, "%s\n", line);
    else tl_put_(kind, "", line, strlen(line));
}

/* Both take printf's arguments. An error rejects the event, whatever payloads have been added. */
#define tl_log(...) tl_say_(TL_LOG, __VA_ARGS__)
#define tl_error(...) tl_say_(TL_ERROR, __VA_ARGS__)

/* Values. One that is missing or of another kind rejects the event, and reads as zero or empty. */

static inline bool tl_expect_(tl_item item, bool fits, const char *what) {
    if (!fits) tl_error("`%.*s` %s %s", (int)item.name.size, (const char *)item.name.data,
                        item.kind == TL_NULL ? "is missing or null, and must be" : "must be", what);
    return fits;
}

static inline bool tl_bool(tl_item item) { return tl_expect_(item, item.kind == TL_BOOL, "true or false") && item.data.data[0]; }

static inline int64_t tl_int(tl_item item) {
    return tl_expect_(item, item.kind == TL_INT, "a whole number") ? (int64_t)tl_number_(item.data.data, 8) : 0;
}

static inline uint64_t tl_uint(tl_item item) {
    bool fits = item.kind == TL_UINT || (item.kind == TL_INT && tl_int(item) >= 0);
    return tl_expect_(item, fits, "a whole number from 0 up") ? tl_number_(item.data.data, 8) : 0;
}

static inline double tl_float(tl_item item) {
    if (item.kind == TL_INT) return (double)tl_int(item);
    uint64_t bits = tl_expect_(item, item.kind == TL_FLOAT, "a number") ? tl_number_(item.data.data, 8) : 0;
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Text, or a time in RFC 3339 and UTC. */
static inline tl_bytes tl_text(tl_item item) {
    if (item.kind == TL_TIME) return (tl_bytes){item.data.data + 12, item.data.size - 12};
    return tl_expect_(item, item.kind == TL_TEXT, "text") ? item.data : (tl_bytes){(const uint8_t *)"", 0};
}

/* A time's whole seconds since 1970, and its nanoseconds after those. */
static inline int64_t tl_seconds(tl_item item) {
    return tl_expect_(item, item.kind == TL_TIME, "a time") ? (int64_t)tl_number_(item.data.data, 8) : 0;
}

static inline uint32_t tl_nanoseconds(tl_item item) {
    return tl_expect_(item, item.kind == TL_TIME, "a time") ? (uint32_t)tl_number_(item.data.data + 8, 4) : 0;
}

/* Answering the node */

static inline const uint8_t *tl_call_(const tl_transform *transforms, size_t count, uint32_t size) {
    static const tl_transform *chosen;
    static tl_bytes config;
    tl_bytes input = {tl_input_.data, size};
    tl_item request = {TL_NULL, {NULL, 0}, {NULL, 0}}, part[6];
    int parts = 0;
    tl_reply_.size = 0;
    tl_append_("\0\0\0", 4);
    tl_next(&input, &request);

    if (request.kind == TL_DESCRIBE) {
        for (size_t i = 0; i < count; i++) tl_payload(TL_TEXT, transforms[i].name, strlen(transforms[i].name));
    } else if (request.kind == TL_OPEN) {
        setvbuf(stdout, NULL, _IOLBF, 0); /* A worker is killed, so it never flushes on exit. */
        for (size_t i = 0; i < count; i++)
            if (tl_is(request.name, transforms[i].name)) chosen = &transforms[i];
        uint8_t *copy = (uint8_t *)malloc(request.data.size + 1);
        if (!copy) abort();
        config = (tl_bytes){(uint8_t *)memcpy(copy, request.data.data, request.data.size), request.data.size};
        if (!chosen) tl_error("no such transform");
        else if (chosen->open) chosen->open(config);
    } else {
        while (parts < 6 && tl_next(&request.data, &part[parts])) parts++;
        if (request.kind != TL_EVENT || !chosen || parts < 5) {
            tl_error("the node sent an unexpected request");
        } else {
            /* A node need not send the items after the fields. */
            tl_bytes metadata = parts > 5 ? part[5].data : (tl_bytes){NULL, 0};
            tl_event event = {request.name, part[0].data, part[1], part[3].data, part[4].data, part[2].data, config, metadata};
            chosen->run(&event);
        }
    }
    for (int i = 0; i < 4; i++) tl_reply_.data[i] = (uint8_t)((tl_reply_.size - 4) >> 8 * i);
    return tl_reply_.data;
}

#ifdef __wasm__
#define TL_EXPORT_(name) __attribute__((export_name(#name)))
#else
#define TL_EXPORT_(name) __attribute__((visibility("default")))
#endif

/* Exports the transforms, each written {"name", run, open}. Use it once, with all of them. */
#define TOWLINE_EXPORT(...)                                                                     \
    static const tl_transform tl_transforms_[] = {__VA_ARGS__};                                 \
    TL_EXPORT_(towline_contract) uint32_t towline_contract(void) { return TL_CONTRACT; }        \
    TL_EXPORT_(towline_input) uint8_t *towline_input(uint32_t size) {                           \
        return tl_input_.data = (uint8_t *)realloc(tl_input_.data, size);                       \
    }                                                                                           \
    TL_EXPORT_(towline_call) const uint8_t *towline_call(uint32_t size) {                       \
        return tl_call_(tl_transforms_, sizeof tl_transforms_ / sizeof *tl_transforms_, size);  \
    }

#endif
