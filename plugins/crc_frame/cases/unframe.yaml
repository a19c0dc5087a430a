transform: unframe
inputs: {serial: string, torque: float64}
