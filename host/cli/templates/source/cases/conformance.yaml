# `towline plugin test` runs a real node with this source, in a scratch folder, and kills it while events flow.
source:
  config: {path: in.jsonl}
  # This command gives each case an empty far end.
  setup: touch in.jsonl
  # This one gives the far end the events on its input, which are JSON lines.
  publish: cat >> in.jsonl
  # It can also be given the line `poison`, which no map can read.
  poison: true
