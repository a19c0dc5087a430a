# A chat's webhook hears when an oven gets too hot or cools again, and when a problem of the node's own starts or ends.
# Run `python3 api.py`, which stands in for the webhook, and `towline run`. docs/recipes.md has the steps.
node: {name: OVENS}

listeners:
  sensors:
    from:
      http: {bind: "127.0.0.1:8084"}
    # Silence for longer than this is a problem. A real line would allow minutes.
    expect: {event_every: 5s}
  own_events:
    from:
      queue: {name: NODE.EVENTS, map: problem}

maps:
  temperature:
    transport: chat
    inputs: {oven: string, celsius: float64}
    compute: {state: "'too hot' if celsius > 250 else 'normal'"}
    previous: {key: oven}
    when: state != (previous.state if previous else 'normal')
    payload:
      json: {document: {text: "{{ oven }} is {{ state }}, at {{ celsius }} °C"}}

  problem:
    transport: chat
    inputs: {event: string, node: string, detail: {type: string, default: ""}}
    when: event in ['problem_started', 'problem_ended']
    compute: {news: "'has a' if event == 'problem_started' else 'no longer has this'"}
    payload:
      json: {document: {text: "{{ node }} {{ news }} problem: {{ detail }}"}}

transports:
  chat:
    to:
      http: {url: "http://127.0.0.1:9090/hooks/maintenance"}
    # An alert that is a day late helps nobody.
    store_and_forward: {ttl: 1d}
