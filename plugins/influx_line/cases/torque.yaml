inputs: {station: string, serial: string, count: int32, torque: float64, ok: bool, time: timestamp}
config: {measurement: tightening, tags: [station]}
