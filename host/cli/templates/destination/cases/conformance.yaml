# `towline plugin test` runs a real node with this destination, in a scratch folder, and kills it while messages flow.
destination:
  config: {path: out.txt}
  # This command prints the payloads that have arrived, in order, one on each line.
  received: cat out.txt
  # The destination refuses a message that has the text `poison`.
  poison: true
