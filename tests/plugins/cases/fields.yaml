transform: fields
inputs: {text: string, flag: bool, int: int64, uint: uint64, float: float64, time: timestamp}
