node: {name: STORED}

listeners:
  channels:
    from:
      channel: {bind: "127.0.0.1:14150", channels: [TO.SELF]}

queues:
  Q: {local: {}}

transports:
  t:
    to:
      file: {path: out}
    initial_state: stopped
    mapping_log: {}
  channel:
    to:
      node: {host: 127.0.0.1, port: 14150, manager: STORED, channel: TO.SELF, queue: Q}

maps:
  m:
    transport: t
    inputs: {n: int64, text: string}
    payload: {template: "{{ $sequence }},{{ n }},{{ text }}"}
  far:
    transport: channel
    inputs: {n: int64}
    payload: {ascii: {}}
