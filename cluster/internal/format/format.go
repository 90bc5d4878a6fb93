// Package format turns a stream of bytes into messages and back.
package format

import (
	"errors"
	"slices"
	"strings"
)

// Format is a way of marking where each message ends. A pointer to one is a flag value.
type Format string

// The formats.
const (
	// Lines ends each message with "\n" and keeps every other byte.
	Lines Format = "lines"
	// LengthPrefixed puts a 4-byte little-endian length before each message.
	LengthPrefixed Format = "length-prefixed"
	// NDJSON is one object a line, with the payload in "data", or in "data_base64" if it is not UTF-8.
	NDJSON Format = "ndjson"
)

const (
	bufferSize = 256 << 10
	prefixSize = 4
)

// Set parses a format's name.
func (f *Format) Set(name string) error {
	named := Format(strings.ToLower(name))
	if !slices.Contains([]Format{Lines, LengthPrefixed, NDJSON}, named) {
		return errors.New("use lines, length-prefixed or ndjson")
	}
	*f = named
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type names the value in help text.
func (*Format) Type() string { return "FORMAT" }
