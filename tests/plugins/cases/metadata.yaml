transform: origin
metadata:
  file: {name: größe.csv, size: 12}
  http.headers.x-line.no: "7"
