module influx_line

go 1.24

require towline v0.0.0

replace towline => ../../plugin-sdk/go
