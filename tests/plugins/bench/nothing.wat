;; Gives back each event's bytes where they lie, with no SDK, so that all of its time is the host's.
(module
  (memory (export "memory") 1)
  (data (i32.const 16) "\10\00\00\00" "\05\00\00\00\00\07\00\00\00nothing")
  (func (export "towline_contract") (result i32) (i32.const 1))
  (func (export "towline_input") (param i32) (result i32) (i32.const 1024))
  (func (export "towline_call") (param i32) (result i32) (local $item i32)
    (if (i32.eq (i32.load8_u (i32.const 1024)) (i32.const 16)) (then (return (i32.const 16))))
    (if (i32.eq (i32.load8_u (i32.const 1024)) (i32.const 17)) (then (return (i32.const 64))))
    ;; Past the map's name and the id, then past the time and the headers.
    (local.set $item (i32.add (i32.const 1074) (i32.load (i32.const 1025))))
    (local.set $item (i32.add (i32.add (local.get $item) (i32.const 9)) (i32.load offset=5 (local.get $item))))
    (local.set $item (i32.add (i32.add (local.get $item) (i32.const 5)) (i32.load offset=5 (local.get $item))))
    (i32.store (local.get $item) (i32.add (i32.const 9) (i32.load offset=9 (local.get $item))))
    (local.get $item)))
