# Tightening tools send delimited records over TCP. Each result becomes JSON on a queue, and a tool's
# temperature is passed on only when it has moved.
# Run `towline map test` to see the cases, or `towline run`.
node: {name: LINE3}

listeners:
  tools:
    from:
      tcp: {bind: "127.0.0.1:4545", map: tools, framing: {terminator: $END$}}
  channels:
    from:
      channel: {bind: "127.0.0.1:14141", channels: [LINE3.TO.MES]}

routers:
  tools:
    read: {format: delimited}
    field: kind
    values: {RESULT: result, TEMP: temperature, PING: []}

maps:
  result:
    transport: mes
    inputs:
      tool: {type: string, max_length: 12}
      serial: string
      torque: {type: decimal, decimals: 2}
      angles: {type: uint16, array: true}
      ok: bool
      time: {type: timestamp, format: unix_ms}
    event_time: time
    attributes: {correlation_id: {input: serial}}
    payload:
      json:
        document:
          number: "{{ $sequence }}"
          tool: "{{ $node }}/{{ tool }}"
          part: {serial: "{{ serial }}", ok: "{{ ok }}"}
          tightening: {torque: "{{ torque }}", unit: Nm, angles: "{{ angles }}", at: "{{ $time }}"}

  temperature:
    transport: mes
    inputs: {tool: string, celsius: float32}
    on_change: {key: tool, deadband: {celsius: 0.5}}
    payload: {json: {}}

queues:
  TORQUE: {local: {}}

transports:
  mes:
    to:
      node: {host: 127.0.0.1, port: 14141, manager: LINE3, channel: LINE3.TO.MES, queue: TORQUE}
    mapping_log: {}
