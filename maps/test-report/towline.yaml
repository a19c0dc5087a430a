# A test stand drops an XML report for each part. Every measurement becomes a message with the part's serial number, the
# station from the file's name, and a verdict. The report's summary, with the operator, comes after its measurements.
# Run `python3 api.py`, which stands in for the REST API, and `towline run`. docs/recipes.md has the steps.
node: {name: EOL}

listeners:
  stand:
    from:
      file: {folder: drop, pattern: "*.xml", map: measurement}

maps:
  measurement:
    transport: results
    read: {record: Step.Measurement, time_zone: "+01:00", missing: [n/a]}
    inputs:
      serial: {type: string, path: $root.Header.Serial}
      started: {type: timestamp, path: [$root.Header.Date, $root.Header.Time]}
      operator: {type: string, path: $root.Summary.Operator}
      station: {type: string, path: file.name, match: "(ST[0-9]+)"}
      step: {type: string, path: $parent.name}
      name: string
      value: {type: decimal, path: ., optional: true}
      unit: string
      low: decimal
      high: decimal
    compute:
      verdict: "'NOT MEASURED' if value is not defined else 'PASS' if low <= value <= high else 'FAIL'"
      percent_of_range: ((value - low) * 100 / (high - low)) | round(1)
    event_time: started
    payload:
      json:
        fields: [serial, station, operator, started, step, name, value, unit, percent_of_range, verdict]

transports:
  results:
    to:
      http: {url: "http://127.0.0.1:9090/parts/{{ serial }}/measurements"}
    mapping_log: {}
