# Stations post each finished part over HTTP. The MES takes it as a PUT, behind the plant's proxy and with an OAuth2 token.
# It reports an unknown order under status 200, and some records make it fail with a 500.
# Set the variables PROXY_PASSWORD and MES_SECRET before any command.
node: {name: LINE3}

listeners:
  stations:
    from:
      http: {bind: "127.0.0.1:8083"}

maps:
  part:
    transport: mes
    inputs:
      serial: string
      station: string
      passed: bool
      time: timestamp
    payload:
      json: {fields: [station, passed, time]}

transports:
  mes:
    to:
      http:
        url: "https://127.0.0.1:9443/parts/{{ serial }}"
        method: PUT
        proxy: "http://app:${PROXY_PASSWORD}@127.0.0.1:3128"
        auth:
          oauth2:
            token_url: "https://127.0.0.1:9444/token"
            client_id: app
            client_secret: "${MES_SECRET}"
            scope: mes
        # For servers whose certificates come from the company's own authority:
        # tls: {ca_file: ca.pem}
        outcomes:
          refused: status == 200 and not reply.ok
    # Parts go side by side, and each part's reports stay in order.
    concurrency: 16
    order_by: serial
    # A record that keeps drawing a 500 while others pass becomes a dead letter. The default is two minutes.
    backout: {suspect_after: 5s}
    mapping_log: {}
