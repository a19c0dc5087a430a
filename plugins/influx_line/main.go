// Writes an event as one point in InfluxDB's line protocol.
package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"towline"
)

var (
	escapeMeasurement = strings.NewReplacer(",", `\,`, " ", `\ `)
	escapeName        = strings.NewReplacer(",", `\,`, " ", `\ `, "=", `\=`)
	escapeText        = strings.NewReplacer(`"`, `\"`, `\`, `\\`)
)

// point takes `measurement` (by default the map's name) and `tags`, a list of inputs. The first timestamp
// input is the point's time, and all other inputs are its fields.
func point(config towline.Fields) (towline.Transform, error) {
	for _, setting := range config {
		if setting.Name != "measurement" && setting.Name != "tags" {
			return nil, fmt.Errorf("config: unknown key `%s`", setting.Name)
		}
	}
	measurement, _ := config.Get("measurement").(string)
	tags, isList := config.Get("tags").([]any)
	if !isList && config.Get("tags") != nil {
		return nil, errors.New("config: `tags` must be a list of inputs")
	}
	return func(event *towline.Event) ([]towline.Payload, error) {
		line, err := format(event, measurement, tags)
		return []towline.Payload{{Kind: towline.Text, Data: []byte(line)}}, err
	}, nil
}

func format(event *towline.Event, measurement string, tags []any) (string, error) {
	if measurement == "" {
		measurement = event.Map
	}
	series, when, hasTime := escapeMeasurement.Replace(measurement), event.Time, false
	var fields []string
	for _, input := range event.Fields {
		name, text := escapeName.Replace(input.Name), fmt.Sprint(input.Value)
		moment, isTime := input.Value.(time.Time)
		isTag := slices.Contains(tags, any(input.Name))
		switch {
		// The protocol has no escape for these, so they would change the line's structure.
		case strings.ContainsAny(text, "\r\n") || isTag && strings.Contains(text, `\`):
			return "", fmt.Errorf("`%s` has a line break in it, or is a tag with a backslash", input.Name)
		case isTag && text != "":
			series += "," + name + "=" + escapeName.Replace(text)
		case isTime && !hasTime:
			when, hasTime = moment, true
		case !isTag:
			fields = append(fields, name+"="+fieldValue(input.Value))
		}
	}
	if len(fields) == 0 {
		return "", errors.New("a point needs an input that is neither a tag nor its time")
	}
	if !time.Unix(0, when.UnixNano()).Equal(when) {
		return "", errors.New("a point's time must lie between the years 1678 and 2261")
	}
	return fmt.Sprintf("%s %s %d", series, strings.Join(fields, ","), when.UnixNano()), nil
}

func fieldValue(value any) string {
	switch value := value.(type) {
	case int64:
		return strconv.FormatInt(value, 10) + "i"
	case uint64:
		return strconv.FormatUint(value, 10) + "u"
	case string:
		return `"` + escapeText.Replace(value) + `"`
	case time.Time:
		return `"` + value.Format(time.RFC3339Nano) + `"`
	}
	return fmt.Sprint(value)
}

func init() { towline.Export("point", point) }

func main() {}
