# A press counts its parts in a Modbus register, and waits until Towline has each one on disk.
# Run `python3 simulator.py` and `towline run`, and watch out/parts.jsonl. Kill the node at any moment, and no part is lost.
node: {name: PRESS1}

listeners:
  press:
    from:
      modbus:
        host: 127.0.0.1
        port: 5020
        tags:
          serial: {holding: 10, type: uint32}
          force: {holding: 12, type: float32, order: CDAB}
        trigger: {tag: {holding: 0}, ack: {holding: 1}, error: {holding: 2}}
        map: part
    expect: {event_every: 10m}

maps:
  part:
    transport: mes
    inputs: {serial: uint32, force: float32}
    compute: {passed: force >= 40}
    payload: {json: {}}

transports:
  mes:
    to: {file: {path: out/parts.jsonl}}
    mapping_log: {}
