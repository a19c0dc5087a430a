# The tutorial's project: a press's parts go to an MES. simulator.py stands in for the press, and api.py for the MES.
# Run both with `python3`, and then `towline run`. docs/tutorial.md has the steps.
node: {name: LINE1}

listeners:
  press:
    from:
      modbus:
        host: 127.0.0.1
        port: 5020
        tags:
          serial: {holding: 10, type: uint32}
          force: {holding: 12, type: float32, order: CDAB}
        trigger: {tag: {holding: 0}, ack: {holding: 1}}
        map: part
  rework:
    from:
      http: {bind: "127.0.0.1:8080"}

maps:
  part:
    transport: mes
    inputs: {serial: uint32, force: float32}
    compute: {passed: force >= 40}
    payload: {json: {}}

transports:
  mes:
    to:
      http: {url: "http://127.0.0.1:9090/parts"}
    mapping_log: {}
