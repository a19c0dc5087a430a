# A press hands each part over by Modbus, and IBM MQ gets it exactly once, as a line of text.
# Set MQ_PASSWORD, and run `python3 simulator.py` and `towline run`. docs/recipes.md has the steps.
node: {name: PRESS1}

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
    expect: {event_every: 10m}

maps:
  part:
    transport: mq
    inputs: {serial: uint32, force: float32}
    compute: {verdict: "'PASS' if force >= 40 else 'FAIL'"}
    attributes: {correlation_id: {input: serial}}
    payload:
      ascii: {fields: [$node, serial, verdict, force], delimiter: "|"}

transports:
  mq:
    to:
      wmq:
        host: 127.0.0.1
        port: 1414
        manager: QM1
        channel: DEV.APP.SVRCONN
        queue: DEV.QUEUE.1
        # The node keeps one message of its own here, which is what makes delivery exactly once.
        state_queue: DEV.QUEUE.2
        user: app
        password: "${MQ_PASSWORD}"
    mapping_log: {}
