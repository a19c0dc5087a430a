# A tightening result from a torque tool, as one comma-separated record.
maps:
  torque:
    transport: mes
    inputs:
      serial: string
      station: string
      count: int32
      torque: float64
      ok: bool
      time: timestamp
    payload:
      ascii:
        fields: [serial, station, count, torque, ok, time]
