transform: context
headers: {x-line: "7"}
config: {word: größe, nested: {numbers: [1, -20, 300]}}
