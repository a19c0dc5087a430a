// The contract's cases in Go.
package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"towline"
)

type payloads = []towline.Payload

func text(format string, values ...any) payloads {
	return payloads{{Kind: towline.Text, Data: fmt.Appendf(nil, format, values...)}}
}

func fields(event *towline.Event) (payloads, error) {
	get := event.Fields.Get
	when, bits := get("time").(time.Time), math.Float64bits(get("float").(float64))
	return text("%s|%t|%d|%d|%016x|%d|%d", get("text"), get("flag"), get("int"), get("uint"), bits, when.Unix(), when.Nanosecond()), nil
}

func context(config towline.Fields) (towline.Transform, error) {
	word, isText := config.Get("word").(string)
	if !isText {
		return nil, errors.New("`word` must be text")
	}
	var sum int64
	for _, number := range config.Get("nested").(towline.Fields).Get("numbers").([]any) {
		sum += number.(int64)
	}
	return func(event *towline.Event) (payloads, error) {
		return text("%s|%s|%d|%s|%s|%d", event.Map, event.ID, event.Time.Unix(), event.Headers.Get("x-line"), word, sum), nil
	}, nil
}

func origin(event *towline.Event) (payloads, error) {
	fact := func(path string, otherwise any) any {
		if value := event.Metadata(path); value != nil {
			return value
		}
		return otherwise
	}
	return text("%s|%d|%s|%s", fact("file.name", "-"), fact("file.size", -1), fact("http.headers.X-Line.No", "-"), fact("file.name.first", "-")), nil
}

func several(event *towline.Event) (parts payloads, err error) {
	count := event.Fields.Get("count").(int64)
	fmt.Println("asked for", count)
	if count < 0 {
		return nil, fmt.Errorf("cannot make %d payloads", count)
	}
	for part := range count {
		parts = append(parts, text("part %d", part+1)...)
		parts[part].Headers = []towline.Header{{Name: "X-Part", Value: fmt.Sprint(part + 1)}}
	}
	return parts, nil
}

func reverse(event *towline.Event) (payloads, error) {
	slices.Reverse(event.Bytes)
	return payloads{{Kind: towline.Bytes, Data: event.Bytes}}, nil
}

func decode(event *towline.Event) (events payloads, err error) {
	for _, value := range event.Bytes {
		events = append(events, towline.Payload{Kind: towline.JSON, Data: fmt.Appendf(nil, `{"value":%d}`, value)})
	}
	return events, nil
}

// Beyond the contract: the ways in which Go itself can fail.
func unruly(event *towline.Event) (payloads, error) {
	if event.Fields.Get("text") == "panic" {
		panic("the gauge is stuck")
	}
	return payloads{{Kind: towline.Text, Data: event.Bytes}}, nil
}

func init() {
	towline.Export("context", context)
	for name, transform := range map[string]towline.Transform{
		"fields": fields, "origin": origin, "several": several, "reverse": reverse, "decode": decode, "unruly": unruly,
	} {
		towline.Export(name, func(towline.Fields) (towline.Transform, error) { return transform, nil })
	}
}

func main() {}
