/* A binary frame with a CRC, as controllers and serial gateways expect:
 *
 *   STX (0x02) | length (2 bytes) | data | CRC-16/CCITT-FALSE of length and data (2 bytes) | ETX (0x03)
 *
 * Numbers are big-endian. `frame` wraps the map's own payload. `unframe` is a decoder for frames that
 * hold JSON events. */
#include "towline_plugin.h"

enum { STX = 0x02, ETX = 0x03, OVERHEAD = 6, MAX_DATA = 0xffff };

static uint16_t crc16(const uint8_t *bytes, size_t size) {
    uint16_t crc = 0xffff;
    while (size--) {
        crc ^= (uint16_t)(*bytes++ << 8);
        for (int bit = 0; bit < 8; bit++) crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
    }
    return crc;
}

static void put16(uint8_t *at, uint32_t number) { at[0] = (uint8_t)(number >> 8), at[1] = (uint8_t)number; }
static uint32_t get16(const uint8_t *at) { return (uint32_t)at[0] << 8 | at[1]; }

static void frame(const tl_event *event) {
    static uint8_t framed[MAX_DATA + OVERHEAD];
    uint32_t size = event->bytes.size;
    if (size > MAX_DATA) {
        tl_error("a frame holds at most %d bytes, and this payload has %u", MAX_DATA, (unsigned)size);
        return;
    }
    framed[0] = STX;
    put16(framed + 1, size);
    memcpy(framed + 3, event->bytes.data, size);
    put16(framed + 3 + size, crc16(framed + 1, 2 + size));
    framed[5 + size] = ETX;
    tl_payload(TL_BYTES, framed, size + OVERHEAD);
}

static void unframe(const tl_event *event) {
    for (uint32_t at = 0, size; at < event->bytes.size; at += size + OVERHEAD) {
        const uint8_t *framed = event->bytes.data + at;
        uint32_t left = event->bytes.size - at;
        size = left < OVERHEAD ? 0 : get16(framed + 1);
        if (left < size + OVERHEAD || framed[0] != STX || framed[5 + size] != ETX) {
            tl_error("there is no whole frame at byte %u", (unsigned)at);
            return;
        }
        if (get16(framed + 3 + size) != crc16(framed + 1, 2 + size)) {
            tl_error("the frame at byte %u has a bad CRC", (unsigned)at);
            return;
        }
        tl_payload(TL_JSON, framed + 3, size);
    }
}

TOWLINE_EXPORT({"frame", frame, NULL}, {"unframe", unframe, NULL})
