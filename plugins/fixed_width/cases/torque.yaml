inputs: {serial: string, count: int32, torque: float64, ok: bool}
config:
  fields:
    - {input: serial, as: text, width: 10}                # PIC X(10)
    - {input: count, as: zoned, width: 3}                 # PIC 9(3)
    - {input: torque, as: packed, width: 7, decimals: 2}  # PIC S9(5)V99 COMP-3
    - {input: ok, as: text, width: 1}                     # PIC X, Y or N
