# A gateway publishes batches of tag readings by MQTT. Each reading becomes a row in PostgreSQL, in metric units. A reading
# that is the same as the tag's last one is left out.
# Set MQTT_PASSWORD and PGPASSWORD, load schema.sql, and run `towline run`. docs/recipes.md has the steps.
node: {name: UTILITIES}

listeners:
  gateway:
    from:
      mqtt: {host: 127.0.0.1, port: 1883, user: app, password: "${MQTT_PASSWORD}", topic: gateway/readings, map: reading}

lookups:
  tags: {file: tags.csv, key: id}
  quality: {192: good, 64: uncertain, 0: bad}

maps:
  reading:
    transport: history
    read: {record: values}
    inputs:
      id: string
      machine: {type: string, path: id, match: "^([^.]+)[.]"}
      raw: {type: decimal, path: v, optional: true}
      status: {type: int32, path: q}
      read_at: {type: timestamp, path: t, format: unix_ms}
      sent_at: {type: timestamp, path: $root.timestamp, format: unix_ms}
    compute:
      tag: lookups.tags[id].name
      unit: lookups.tags[id].unit
      value: ((raw - 32) * 5 / 9) | round(2) if unit == '°C' else raw
      quality: lookups.quality[status] | default('unknown')
      delay_s: sent_at - read_at
    on_change: {key: id, inputs: [raw, status]}
    payload:
      pairs:
        values:
          machine: "{{ machine }}"
          tag: "{{ tag }}"
          value: "{{ value }}"
          unit: "{{ unit }}"
          quality: "{{ quality }}"
          read_at: "{{ read_at }}"
          delay_s: "{{ delay_s }}"

transports:
  history:
    to:
      postgres: {host: 127.0.0.1, port: 5432, user: app, password: "${PGPASSWORD}", database: postgres, table: readings}
    mapping_log: {}
