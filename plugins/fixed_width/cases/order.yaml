inputs:
  article: string
  note: {type: string, optional: true}
  quantity: int32
  price: {type: decimal, optional: true}
config:
  encoding: ibm1141
  fields:
    - {value: OR, as: text, width: 2}                              # a constant
    - {input: article, as: text, width: 4}                         # PIC X(4)
    - {input: note, as: text, width: 3}                            # spaces if it is missing
    - {as: text, width: 1}                                         # FILLER
    - {input: quantity, as: signed_zoned, width: 3}                # PIC S9(3)
    - {input: price, value: 0, as: packed, width: 5, decimals: 2}  # PIC S9(3)V99 COMP-3, or 0 if it is missing
