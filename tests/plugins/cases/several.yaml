transform: several
inputs: {count: int8}
