transform: reverse
inputs: {a: int8, b: string}
payload: {ascii: {}}
