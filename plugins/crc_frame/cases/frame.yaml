transform: frame
inputs: {serial: string, torque: float64}
payload: {ascii: {}}
