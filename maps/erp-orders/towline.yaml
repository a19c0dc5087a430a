# New orders come from an ERP's table, cancellations from its outbox, and a supplier's shipments from a REST API.
# Set PGPASSWORD and SUPPLIER_TOKEN, load schema.sql, and run `python3 api.py`, which stands in for the supplier, and
# `towline run`. docs/recipes.md has the steps.
node: {name: PLANT1}

listeners:
  orders:
    from:
      postgres:
        host: 127.0.0.1
        port: 5432
        user: app
        password: "${PGPASSWORD}"
        database: postgres
        query: select id, article, quantity from orders
        cursor: id
        every: 1s
        map: order
  cancellations:
    from:
      postgres:
        host: 127.0.0.1
        port: 5432
        user: app
        password: "${PGPASSWORD}"
        database: postgres
        query: select * from cancellations where sent_at is null
        cursor: order_id
        then: update cancellations set sent_at = now() where order_id = any($1)
        every: 1s
        map: cancellation
  shipments:
    from:
      http_poll:
        url: "http://127.0.0.1:9090/shipments?after={{ cursor }}"
        auth: {bearer: "${SUPPLIER_TOKEN}"}
        cursor: id
        every: 1m
        map: shipment

maps:
  order:
    transport: line
    inputs: {id: int64, article: string, quantity: uint32}
    payload: {template: {text: "ORDER {{ id }} {{ article }} {{ quantity }}", escape: text}}
  cancellation:
    transport: line
    inputs: {order_id: int64}
    payload: {template: {text: "CANCEL {{ order_id }}", escape: text}}
  shipment:
    transport: line
    inputs: {article: string, quantity: uint32}
    payload: {template: {text: "ARRIVED {{ article }} {{ quantity }}", escape: text}}

transports:
  line:
    to: {file: {path: out/line.txt}}
    mapping_log: {}
