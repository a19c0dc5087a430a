# Every plant runs this file, and sends its parts to the node in hub.yaml exactly once.
# Run `towline run --config hub.yaml`, and then `PLANT=LYON towline send part part.shift.jsonl`. docs/recipes.md has the steps.
node:
  name: "${PLANT}"
  # Two plants need data directories of their own only while they share a machine.
  data_dir: "data-${PLANT}"

maps:
  part:
    transport: hub
    inputs: {serial: string, passed: bool}
    payload:
      json: {document: {plant: "{{ $node }}", serial: "{{ serial }}", passed: "{{ passed }}"}}

transports:
  hub:
    to:
      node:
        host: 127.0.0.1
        port: 14142
        manager: HUB
        channel: "${PLANT}.TO.HUB"
        queue: PARTS
        # Between machines:
        # token: "${HUB_TOKEN}"
        # tls: {pin_file: hub.pem}
    mapping_log: {}
