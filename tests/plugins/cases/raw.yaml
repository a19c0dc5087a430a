# With no payload of its own, a map hands over the event as it came.
transform: reverse
