# The hub takes each plant's messages, and passes them on to one destination.
node: {name: HUB, data_dir: data-HUB}

listeners:
  plants:
    from:
      channel:
        bind: "127.0.0.1:14142"
        channels: [LYON.TO.HUB, BRNO.TO.HUB]
        # Between machines, in place of those two:
        # bind: "0.0.0.0:14142"
        # tls: {cert_file: hub.pem, key_file: hub.key}
        # channels:
        #   LYON.TO.HUB: {token: "${LYON_TOKEN}", queues: [PARTS]}

queues:
  PARTS: {remote: {transport: history}}

transports:
  history:
    to: {file: {path: out/parts.jsonl}}
    mapping_log: {}
