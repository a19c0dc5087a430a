inputs: {count: uint64}
config: {source: /plant1}
