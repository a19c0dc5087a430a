module towline

go 1.24
