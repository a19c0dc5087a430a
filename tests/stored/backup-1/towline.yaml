node: {name: PLANT}
maps: {m: {transport: t, inputs: {n: int64, text: string}, payload: {ascii: {}}}}
transports:
  t: {to: {file: {path: out}}, initial_state: stopped, mapping_log: {size: 1KB, keep: 36500d}}
