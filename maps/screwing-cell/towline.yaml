# A cell counts its parts in an OPC UA tag, and waits until Towline has each one on disk.
# Run `pip install asyncua` and `python3 simulator.py`, then `towline tags cell`, `towline validate` and `towline run`.
node: {name: CELL4}

listeners:
  cell:
    from:
      opcua:
        url: opc.tcp://127.0.0.1:4840
        # For a real PLC, remove this. `towline validate` then says which certificate each side must trust.
        security: none
        tags:
          serial: nsu=urn:cell4;s=Serial
          torques: nsu=urn:cell4;s=Torques
        trigger: {tag: nsu=urn:cell4;s=PartCount, ack: nsu=urn:cell4;s=PartAck}
        map: part
    expect: {event_every: 10m}

maps:
  part:
    transport: mes
    inputs:
      serial: string
      torques: {type: float32, array: true}
      measured: {type: timestamp, path: opcua.source_time.torques, optional: true}
    payload: {json: {}}

transports:
  mes:
    to: {file: {path: out/parts.jsonl}}
    mapping_log: {}
