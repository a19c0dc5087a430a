# A test case. Each line of torque.jsonl is an event, and torque.expected has what the plugin must make of it.
transform: record
inputs: {serial: string, torque: float64, ok: bool, time: timestamp}
config: {plant: P1}
