node: {name: STORED}

listeners:
  channels:
    from:
      channel: {bind: "127.0.0.1:14149", channels: [TO.SELF]}

queues:
  Q: {local: {}}
  POISON: {local: {backout: {threshold: 1}}}
  FAR: {remote: {transport: channel}}

transports:
  t:
    to:
      file: {path: out}
    mapping_log: {}
  channel:
    to:
      node: {host: 127.0.0.1, port: 14149, manager: STORED, channel: TO.SELF, queue: Q}

maps:
  m:
    transport: t
    inputs: {n: int64, text: string}
    payload: {template: "{{ $sequence }},{{ n }},{{ text }}"}
