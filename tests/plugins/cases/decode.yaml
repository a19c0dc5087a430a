transform: decode
inputs: {value: uint8}
payload: {ascii: {}}
