# A test stand appends to a new CSV file each day, and a scanner beside it waits to be called.
# Run `mkdir results`, `towline run` and `cp leak.day.csv results/ST4_0104.csv`, and then append rows to that file.
node: {name: STAND4}

listeners:
  stand:
    from:
      file: {folder: results, pattern: "*.csv", follow: true, map: leak}
    expect: {event_every: 1h}
  scanner:
    from:
      tcp: {connect: "127.0.0.1:2112", framing: {start: 0x02, terminator: 0x03}, ack: none, map: scan}

maps:
  leak:
    transport: mes
    read: {decimal_mark: comma}
    inputs:
      serial: {type: string, path: Serial}
      leak_rate: {type: decimal, path: Leak rate}
      passed: {type: bool, path: OK}
    payload: {json: {}}
  scan:
    transport: mes
    read: {format: raw}
    inputs: {serial: string}
    payload: {json: {}}

transports:
  mes:
    to: {file: {path: out/mes.jsonl}}
    mapping_log: {}
