# Shipments are saved from a spreadsheet into a folder. Each row goes to a host as a record of 50 EBCDIC bytes.
# Run `python3 host.py`, which stands in for the host, and `towline run`. docs/recipes.md has the steps.
node: {name: DOCK}

listeners:
  shipments:
    from:
      file: {folder: drop, pattern: "*.csv", map: shipment}

maps:
  shipment:
    transport: host
    read: {time_zone: "+01:00"}
    inputs:
      order: {type: uint32, path: Order No.}
      customer: {type: string, max_length: 20}
      weight: {type: decimal, digits: 7, decimals: 2}
      express: {type: bool, default: false}
      shipped: timestamp
    write: {encoding: ibm500, booleans: [Y, N], time_zone: "+01:00"}
    payload:
      ascii:
        fields:
          - {value: SH}
          - {input: order, width: 8, pad: 0}
          - {input: customer, width: 20}
          - {input: weight, width: 7, pad: 0, decimals: 2, decimal_mark: none}
          - {input: express, width: 1}
          - {input: shipped, width: 12, time_format: "%Y%m%d%H%M"}

transports:
  host:
    to:
      tcp:
        host: 127.0.0.1
        port: 9023
        framing: {length_prefix: {bytes: 2}}
        ack: {bytes: {confirmed: 0x06, refused: 0x15}}
    mapping_log: {}
