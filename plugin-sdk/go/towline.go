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

	metadata string // as the node sent it, since few transforms read it
}

// Metadata gives a fact about where the event came from, such as "file.name" or "http.headers.x-plant", or nil.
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

// item is a part of a request. A request is copied once, as a string, so that names and texts need no copies of their own.
type item struct {
	kind       byte
	name, data string
}

const headerSize = 9

func uint32At(text string, at int) uint32 {
	return uint32(text[at]) | uint32(text[at+1])<<8 | uint32(text[at+2])<<16 | uint32(text[at+3])<<24
}

func uint64At(text string) uint64 { return uint64(uint32At(text, 0)) | uint64(uint32At(text, 4))<<32 }

// next gives the first item of a text and the rest of that text. With no item left, it gives a null.
func next(text string) (item, string) {
	if len(text) < headerSize {
		return item{}, ""
	}
	nameEnd := headerSize + uint32At(text, 1)
	end := nameEnd + uint32At(text, 5)
	return item{text[0], text[headerSize:nameEnd], text[nameEnd:end]}, text[end:]
}

func fields(text string) (found Fields) {
	if text != "" {
		// Counting the fields costs less than growing their slice.
		count := 0
		for rest := text; rest != ""; count++ {
			_, rest = next(rest)
		}
		found = make(Fields, count)
	}
	for index := range found {
		var each item
		each, text = next(text)
		found[index] = Field{each.name, each.value()}
	}
	return found
}

// member gives a map's member of this name, or else of this name in another case, or else a null.
func (each item) member(name string) (found item) {
	for rest := each.data; each.kind == kindMap && rest != ""; {
		var member item
		if member, rest = next(rest); member.name == name {
			return member
		} else if found.name == "" && strings.EqualFold(member.name, name) {
			found = member
		}
	}
	return found
}

func (each item) time() time.Time {
	return time.Unix(int64(uint64At(each.data)), int64(uint32At(each.data, 8))).UTC()
}

func (each item) value() any {
	switch each.kind {
	case kindBool:
		return each.data[0] != 0
	case kindInt:
		return int64(uint64At(each.data))
	case kindUint:
		return uint64At(each.data)
	case kindFloat:
		return math.Float64frombits(uint64At(each.data))
	case byte(Text):
		return each.data
	case kindTime:
		return each.time()
	case kindMap:
		return fields(each.data)
	case kindList:
		var values []any
		for rest := each.data; rest != ""; {
			var member item
			member, rest = next(rest)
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

func answer(bytes []byte) (err error) {
	request, _ := next(string(bytes))
	switch {
	case request.kind == kindDescribe:
		for _, name := range names {
			put(byte(Text), "", []byte(name))
		}
		return nil
	case request.kind == kindOpen && openers[request.name] != nil:
		opened, err = openers[request.name](fields(request.data))
		return err
	case request.kind != kindEvent || opened == nil:
		return errors.New("the node sent an unexpected request")
	}
	id, rest := next(request.data)
	arrival, rest := next(rest)
	headers, rest := next(rest)
	payload, rest := next(rest)
	payloadEnd := len(bytes) - len(rest)
	values, rest := next(rest)
	metadata, _ := next(rest)
	event := Event{
		Map: request.name, ID: id.data, Time: arrival.time(), Headers: fields(headers.data),
		Bytes: bytes[payloadEnd-len(payload.data) : payloadEnd], Fields: fields(values.data), metadata: metadata.data,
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
	if err := answer(input[:size]); err != nil {
		put(kindError, "", []byte(err.Error()))
	}
	little.PutUint32(reply, uint32(len(reply)-4))
	return unsafe.Pointer(unsafe.SliceData(reply))
}
