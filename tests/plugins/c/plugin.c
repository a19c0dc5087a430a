/* The contract's cases in C. */
#include <inttypes.h>

#include "towline_plugin.h"

#define TEXT(bytes) (int)(bytes).size, (const char *)(bytes).data

static char line[512];

static void fields(const tl_event *event) {
    tl_bytes text = tl_text(tl_find(event->fields, "text"));
    tl_item time = tl_find(event->fields, "time");
    double number = tl_float(tl_find(event->fields, "float"));
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    memcpy(line, text.data, text.size);
    int size = sprintf(line + text.size, "|%s|%" PRId64 "|%" PRIu64 "|%016" PRIx64 "|%" PRId64 "|%" PRIu32,
                       tl_bool(tl_find(event->fields, "flag")) ? "true" : "false", tl_int(tl_find(event->fields, "int")),
                       tl_uint(tl_find(event->fields, "uint")), bits, tl_seconds(time), tl_nanoseconds(time));
    tl_payload(TL_TEXT, line, text.size + (size_t)size);
}

static void check_config(tl_bytes config) { tl_text(tl_find(config, "word")); }

static void context(const tl_event *event) {
    tl_bytes word = tl_text(tl_find(event->config, "word")), header = tl_find(event->headers, "x-line").data;
    tl_bytes numbers = tl_find(tl_find(event->config, "nested").data, "numbers").data;
    int64_t sum = 0;
    for (tl_item number; tl_next(&numbers, &number);) sum += tl_int(number);
    sprintf(line, "%.*s|%.*s|%" PRId64 "|%.*s|%.*s|%" PRId64, TEXT(event->map), TEXT(event->id), tl_seconds(event->time),
            TEXT(header), TEXT(word), sum);
    tl_payload(TL_TEXT, line, strlen(line));
}

static tl_bytes fact(const tl_event *event, const char *path) {
    tl_item item = tl_metadata(event, path);
    return item.kind == TL_TEXT ? item.data : (tl_bytes){(const uint8_t *)"-", 1};
}

static void origin(const tl_event *event) {
    tl_item size = tl_metadata(event, "file.size");
    sprintf(line, "%.*s|%" PRId64 "|%.*s|%.*s", TEXT(fact(event, "file.name")), size.kind == TL_NULL ? -1 : tl_int(size),
            TEXT(fact(event, "http.headers.X-Line.No")), TEXT(fact(event, "file.name.first")));
    tl_payload(TL_TEXT, line, strlen(line));
}

static void several(const tl_event *event) {
    int count = (int)tl_int(tl_find(event->fields, "count"));
    tl_log("asked for %d", count);
    if (count < 0) tl_error("cannot make %d payloads", count);
    for (int part = 1; part <= count; part++) {
        sprintf(line, "part %d", part);
        tl_header("X-Part", line + 5);
        tl_payload(TL_TEXT, line, strlen(line));
    }
}

static void reverse(const tl_event *event) {
    uint8_t *reversed = malloc(event->bytes.size + 1);
    for (uint32_t at = 0; at < event->bytes.size; at++) reversed[at] = event->bytes.data[event->bytes.size - 1 - at];
    tl_payload(TL_BYTES, reversed, event->bytes.size);
    free(reversed);
}

static void decode(const tl_event *event) {
    for (uint32_t at = 0; at < event->bytes.size; at++)
        tl_payload(TL_JSON, line, (size_t)sprintf(line, "{\"value\":%d}", event->bytes.data[at]));
}

TOWLINE_EXPORT({"fields", fields, NULL}, {"context", context, check_config}, {"several", several, NULL},
               {"origin", origin, NULL}, {"reverse", reverse, NULL}, {"decode", decode, NULL})
