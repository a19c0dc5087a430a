/* A Towline payload plugin. `towline plugin test` runs it on the files in cases/. */
#include "towline_plugin.h"

static void record(const tl_event *event) {
    tl_bytes serial = tl_text(tl_find(event->fields, "serial"));
    double torque = tl_float(tl_find(event->fields, "torque"));
    bool ok = tl_bool(tl_find(event->fields, "ok"));
    if (memchr(serial.data, '|', serial.size)) {
        tl_error("the serial has a `|` in it");
        return;
    }

    /* This is the `config` beside the plugin's name in the YAML. */
    tl_item setting = tl_find(event->config, "plant");
    tl_bytes plant = setting.kind == TL_NULL ? (tl_bytes){(const uint8_t *)"PLANT", 5} : tl_text(setting);

    char line[256];
    int size = snprintf(line, sizeof line, "%.*s|%.*s|%.2f|%s", (int)plant.size, (const char *)plant.data,
                        (int)serial.size, (const char *)serial.data, torque, ok ? "PASS" : "FAIL");
    if (size >= (int)sizeof line) tl_error("the record is longer than %zu bytes", sizeof line - 1);
    else tl_payload(TL_TEXT, line, (size_t)size);
}

TOWLINE_EXPORT({"record", record, NULL})
