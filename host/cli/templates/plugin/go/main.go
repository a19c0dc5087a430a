// A Towline payload plugin. `towline plugin test` runs it on the files in cases/.
package main

import (
	"errors"
	"fmt"
	"strings"

	"towline"
)

// record gets the `config` beside the plugin's name in the YAML, and gives the function for each event.
func record(config towline.Fields) (towline.Transform, error) {
	plant := config.Get("plant")
	if plant == nil {
		plant = "PLANT"
	}
	return func(event *towline.Event) ([]towline.Payload, error) {
		serial, hasSerial := event.Fields.Get("serial").(string)
		torque, hasTorque := event.Fields.Get("torque").(float64)
		ok, hasResult := event.Fields.Get("ok").(bool)
		if !hasSerial || !hasTorque || !hasResult {
			return nil, errors.New("the map needs the inputs serial (string), torque (float64) and ok (bool)")
		}
		if strings.Contains(serial, "|") {
			return nil, errors.New("the serial has a `|` in it")
		}
		result := "FAIL"
		if ok {
			result = "PASS"
		}
		line := fmt.Appendf(nil, "%v|%s|%.2f|%s", plant, serial, torque, result)
		return []towline.Payload{{Kind: towline.Text, Data: line}}, nil
	}, nil
}

func init() { towline.Export("record", record) }

func main() {}
