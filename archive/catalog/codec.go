package catalog

import (
	"bytes"
	"encoding/json"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// A mutation and a snapshot are each one byte for their format and then JSON. A field that this
// release does not know is refused rather than skipped, or members would silently drift apart.

// Encode returns the mutation as a log entry.
func (m Mutation) Encode() []byte { return encode(m.Format(), &m) }

// DecodeMutation reads what Mutation.Encode wrote.
func DecodeMutation(data []byte) (m Mutation, err error) {
	const what = "catalog mutation"
	if len(data) == 0 {
		return m, errDamaged(what)
	}
	if err := checkFormat(what, Format(data[0])); err != nil {
		return m, err
	}
	if !json.Valid(data[1:]) {
		return m, errDamaged(what)
	}
	err = decodeStrictly(what, data[1:], &m)
	return m, err
}

func encode[T *Mutation | *Head](format Format, value T) []byte {
	return append([]byte{byte(format)}, marshal(value)...)
}

// document is what the catalog writes as JSON.
type document interface {
	*Mutation | *Head | *Update | *CopyStep | *Recording | *Outcome | *Event | *Tombstone | *ObjectRow | *Consumer
}

func marshal[T document](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot
	}
	return data
}

func checkFormat(what string, format Format) error {
	switch {
	case format > NewestFormat:
		return fault.New(fault.NewerFormat, "the %s has format version %d and this release reads %d; upgrade this member",
			what, format, NewestFormat)
	case format == 0:
		return errDamaged(what)
	}
	return nil
}

// decodeStrictly takes valid JSON.
func decodeStrictly[T *Mutation | *Head | *Update](what string, data []byte, into T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return errLaterRelease(what, err)
	}
	return nil
}

func errDamaged(what string) error { return fault.New(fault.Damaged, "the %s is damaged", what) }

func errLaterRelease(what string, cause error) error {
	return fault.New(fault.NewerFormat, "the %s is from a later release (%v); upgrade this member", what, cause)
}
