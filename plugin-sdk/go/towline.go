//go:build wasip1

// Package towline lets a Go program be a Towline payload plugin, built as a WASM module.
//
// Call [Export] from an init function, since main never runs. Whatever the plugin prints reaches the
// node's log.
package towline

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"
	"unsafe"
)

const (
	kindBool, kindInt, kindUint, kindFloat = 1, 2, 3, 4
	kindTime, kindList, kindMap            = 7, 8, 9
	kindDescribe, kindOpen, kindEvent      = 16, 17, 18
	kindHeader, kindError                  = 32, 34
)

// Kind says what a payload is.
type Kind byte

// The kinds of payload.
const (
	Text  Kind = 5
	Bytes Kind = 6
	JSON  Kind = 10
)

// Field is a named value: nil, bool, int64, uint64, float64, string, time.Time, []any or Fields.
type Field struct {
	Name  string
	Value any
}

// Fields are in the order in which they were declared.
type Fields []Field

// Get gives the value of this name, or nil.
func (fields Fields) Get(name string) any {
	for _, field := range fields {
		if field.Name == name {
			return field.Value
		}
	}
	return nil
}

// Event is what a transform is given.
type Event struct {
	Map     string    // the map's name
	ID      string    // the first payload's id, as 32 hex digits
	Time    time.Time // when the event came in
	Headers Fields
	Bytes   []byte // the map's own payload, or else the event as it came; it lasts until the transform returns
	Fields  Fields

	metadata []byte // as the node sent it, since few transforms read it
}

// Metadata gives a fact about where the event came from, such as "file.name" or "http.headers.x-plant", or nil.
// Call it before the transform returns.
func (event *Event) Metadata(path string) any {
	found := item{kind: kindMap, data: event.metadata}
	// The third step is a name that a sender chose, which can have points in it.
	for _, step := range strings.SplitN(path, ".", 3) {
		found = found.member(step)
	}
	return found.value()
}

// Header is a name and a value that go with a payload. One named as an attribute, such as priority, sets that attribute.
type Header struct{ Name, Value string }

// Payload is one message to deliver.
type Payload struct {
	Kind    Kind
	Data    []byte
	Headers []Header
}

// Transform gives an event's payloads. With none the event is filtered out, and an error rejects it.
type Transform func(event *Event) ([]Payload, error)

// Export adds a transform. open sees its config once, before any event, and may reject it.
func Export(name string, open func(config Fields) (Transform, error)) {
	names = append(names, name)
	openers[name] = open
}

var (
	names        []string
	openers      = map[string]func(Fields) (Transform, error){}
	opened       Transform
	input, reply []byte
	little       = binary.LittleEndian
)

type item struct {
	kind       byte
	name, data []byte
}

func items(bytes []byte) (found []item) {
	for len(bytes) >= 9 {
		nameEnd := 9 + little.Uint32(bytes[1:])
		end := nameEnd + little.Uint32(bytes[5:])
		found = append(found, item{bytes[0], bytes[9:nameEnd], bytes[nameEnd:end]})
		bytes = bytes[end:]
	}
	return found
}

func fields(bytes []byte) (found Fields) {
	for _, each := range items(bytes) {
		found = append(found, Field{string(each.name), each.value()})
	}
	return found
}

// member gives a map's member of this name, or else of this name in another case, or else a null.
func (each item) member(name string) (found item) {
	if each.kind != kindMap {
		return found
	}
	for _, member := range items(each.data) {
		if string(member.name) == name {
			return member
		} else if found.name == nil && strings.EqualFold(string(member.name), name) {
			found = member
		}
	}
	return found
}

func (each item) value() any {
	switch each.kind {
	case kindBool:
		return each.data[0] != 0
	case kindInt:
		return int64(little.Uint64(each.data))
	case kindUint:
		return little.Uint64(each.data)
	case kindFloat:
		return math.Float64frombits(little.Uint64(each.data))
	case byte(Text):
		return string(each.data)
	case kindTime:
		return time.Unix(int64(little.Uint64(each.data)), int64(little.Uint32(each.data[8:]))).UTC()
	case kindMap:
		return fields(each.data)
	case kindList:
		var values []any
		for _, member := range items(each.data) {
			values = append(values, member.value())
		}
		return values
	}
	return nil
}

func put(kind byte, name string, data []byte) {
	reply = little.AppendUint32(little.AppendUint32(append(reply, kind), uint32(len(name))), uint32(len(data)))
	reply = append(append(reply, name...), data...)
}

func answer(request item) (err error) {
	switch open := openers[string(request.name)]; {
	case request.kind == kindDescribe:
		for _, name := range names {
			put(byte(Text), "", []byte(name))
		}
		return nil
	case request.kind == kindOpen && open != nil:
		opened, err = open(fields(request.data))
		return err
	case request.kind != kindEvent || opened == nil:
		return errors.New("the node sent an unexpected request")
	}
	parts := items(request.data)
	event := Event{
		Map: string(request.name), ID: string(parts[0].data), Time: parts[1].value().(time.Time),
		Headers: fields(parts[2].data), Bytes: parts[3].data, Fields: fields(parts[4].data),
	}
	// A node need not send the items after the fields.
	if len(parts) > 5 {
		event.metadata = parts[5].data
	}
	payloads, err := opened(&event)
	for _, payload := range payloads {
		for _, header := range payload.Headers {
			put(kindHeader, header.Name, []byte(header.Value))
		}
		put(byte(payload.Kind), "", payload.Data)
	}
	return err
}

//go:wasmexport towline_contract
func contract() uint32 { return 1 }

//go:wasmexport towline_input
func inputBuffer(size uint32) unsafe.Pointer {
	input = make([]byte, size)
	return unsafe.Pointer(unsafe.SliceData(input))
}

//go:wasmexport towline_call
func call(size uint32) unsafe.Pointer {
	reply = append(reply[:0], 0, 0, 0, 0)
	if err := answer(items(input[:size])[0]); err != nil {
		put(kindError, "", []byte(err.Error()))
	}
	little.PutUint32(reply, uint32(len(reply)-4))
	return unsafe.Pointer(unsafe.SliceData(reply))
}
