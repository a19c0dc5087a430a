node: {name: STORED}

transports:
  t:
    to:
      file: {path: out}
    initial_state: stopped
    mapping_log: {}

maps:
  made:
    transport: t
    inputs: {key: string, count: int64}
    previous: {key: key}
    compute: {made: count - previous.count if previous else 0}
    payload: {ascii: {fields: [key, made]}}
  changed:
    transport: t
    inputs: {key: string, count: int64, text: string}
    on_change: {key: key, inputs: text, deadband: {count: 50}}
    payload: {ascii: {}}

routers:
  both: {maps: [made, changed]}
