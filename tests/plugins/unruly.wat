;; The same idea as unruly/plugin.c, written against the bare contract so that it needs no toolchain.
;; It goes by the last four bytes of an event's fields.
(module
  ;; imports
  (memory (export "memory") 2)
  (data (i32.const 16) "\0c\00\00\00" "\05\00\00\00\00\03\00\00\00act") ;; one transform, `act`
  (data (i32.const 48) "\00\00\00\00")                                  ;; an empty reply
  (data (i32.const 64) "\03\00\00\00\05\00\00")                         ;; half an item
  (data (i32.const 80) "\ff\ff\ff\7f")                                  ;; a length beyond the memory

  (func (export "towline_contract") (result i32) (i32.const 1))
  (func (export "towline_input") (param i32) (result i32) (i32.const 1024))

  (func $dive (result i32) (i32.add (call $dive) (i32.const 1)))
  (func $data (param $item i32) (result i32)
    (i32.add (i32.add (local.get $item) (i32.const 9)) (i32.load offset=1 (local.get $item))))
  (func $next (param $item i32) (result i32)
    (i32.add (call $data (local.get $item)) (i32.load offset=5 (local.get $item))))

  (func (export "towline_call") (param $size i32) (result i32) (local $word i32) (local $bytes i32)
    (if (i32.eq (i32.load8_u (i32.const 1024)) (i32.const 16)) (then (return (i32.const 16))))
    (if (i32.eq (i32.load8_u (i32.const 1024)) (i32.const 17)) (then (return (i32.const 48))))
    ;; The event's fourth item is its bytes, and its fifth its fields.
    (local.set $bytes (call $next (call $next (call $next (call $data (i32.const 1024))))))
    (local.set $word (i32.load (i32.sub (call $next (call $next (local.get $bytes))) (i32.const 4))))
    (if (i32.eq (local.get $word) (i32.const 0x706f6f6c)) (then (loop (br 0))))                       ;; loop
    (if (i32.eq (local.get $word) (i32.const 0x74726f62)) (then (unreachable)))                       ;; abort
    (if (i32.eq (local.get $word) (i32.const 0x6b636174)) (then (drop (call $dive))))                 ;; stack
    (if (i32.eq (local.get $word) (i32.const 0x776f7267)) (then (loop (drop (memory.grow (i32.const 16))) (br 0)))) ;; grow
    (if (i32.eq (local.get $word) (i32.const 0x6b61656c)) (then (drop (memory.grow (i32.const 16))))) ;; leak
    (if (i32.eq (local.get $word) (i32.const 0x646c6977)) (then (return (i32.const -64))))            ;; wild
    (if (i32.eq (local.get $word) (i32.const 0x666c6168)) (then (return (i32.const 64))))             ;; half
    (if (i32.eq (local.get $word) (i32.const 0x676e6f6c)) (then (return (i32.const 80))))             ;; long
    ;; With a length in front, the item of the bytes is a whole reply.
    (i32.store (i32.sub (local.get $bytes) (i32.const 4)) (i32.sub (call $next (local.get $bytes)) (local.get $bytes)))
    (i32.sub (local.get $bytes) (i32.const 4))))
