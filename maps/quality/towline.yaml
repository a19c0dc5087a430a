# Gauges post their results over HTTP. Every result goes to the MES as XML, and those that are out of
# tolerance also go to a file for each station.
# Run `towline map test` to see the cases, or `towline run`.
node: {name: LAB}

listeners:
  gauges:
    from:
      http: {bind: "127.0.0.1:8081"}

routers:
  results: {maps: [inspection, reject]}

maps:
  inspection:
    transport: mes
    inputs:
      serial: {type: string, path: part.serial}
      operator: {type: string, optional: true}
      features: {type: string, path: "measurements[*].name"}
      sizes: {type: decimal, path: "measurements[*].mm"}
      time: timestamp
    write: {time_zone: "+01:00"}
    payload:
      xml:
        document: |
          <q:inspection xmlns:q="urn:example:quality" serial="{{ serial }}" operator="{{ operator }}">
            <q:time>{{ time }}</q:time>
            <q:size towline-repeat="" feature="{{ features }}" unit="mm">{{ sizes }}</q:size>
          </q:inspection>

  reject:
    transport: rejects
    inputs:
      station: {type: string, default: unknown}
      serial: {type: string, path: part.serial}
      sizes: {type: decimal, path: "measurements[*].mm"}
      limit: {type: decimal, path: part.max_mm}
      time: timestamp
    when: sizes | max > limit
    write: {decimal_mark: comma, time_format: "%d.%m.%Y %H:%M", time_zone: "+01:00"}
    payload:
      ascii: {fields: [time, serial, sizes], delimiter: ";"}

transports:
  mes:
    to:
      http: {url: "http://127.0.0.1:9080/parts/{{ serial }}/inspections"}
    mapping_log: {}
  rejects:
    to:
      file: {path: "out/{{ station }}.csv"}
