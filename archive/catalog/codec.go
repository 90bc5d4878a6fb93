package catalog

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// A mutation and a snapshot are each one byte for their format and then JSON. A field that this
// release does not know is refused rather than skipped, or members would silently drift apart.

// Encode returns the mutation as a log entry.
func (m Mutation) Encode() []byte { return encode(m.Format(), m) }

// DecodeMutation reads what Mutation.Encode wrote.
func DecodeMutation(data []byte) (Mutation, error) { return decode[Mutation]("catalog mutation", data) }

// Encode returns a snapshot of the catalog.
func (c *Catalog) Encode() []byte { return encode(c.Format(), c) }

// listedCatalog is a catalog as JSON has it.
type listedCatalog struct {
	Catalog
	Recordings []*Recording `json:"recordings"`
}

// Decode reads what Catalog.Encode wrote.
func Decode(snapshot []byte) (*Catalog, error) {
	c, err := decode[listedCatalog]("catalog snapshot", snapshot)
	if err != nil {
		return nil, err
	}
	var previous RecordingID
	for _, r := range c.Recordings {
		inOrder := r != nil && previous < r.ID && r.ID <= c.LastRecording
		if !inOrder || len(r.Spans) == 0 {
			return nil, fault.New(fault.Damaged, "the catalog snapshot is malformed after recording %d", previous)
		}
		previous = r.ID
	}
	if slices.Contains(c.Events, nil) || slices.Contains(c.Tombstones, nil) {
		return nil, fault.New(fault.Damaged, "the catalog snapshot has a malformed event or tombstone")
	}
	c.Catalog.Recordings = RecordingsOf(c.Recordings...)
	return &c.Catalog, nil
}

func encode[T Mutation | *Catalog](format Format, value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot
	}
	return append([]byte{byte(format)}, data...)
}

func decode[T Mutation | listedCatalog](what string, data []byte) (value T, err error) {
	if len(data) > 0 && Format(data[0]) > NewestFormat {
		return value, fault.New(fault.NewerFormat,
			"the %s has format version %d and this release reads %d; upgrade this member",
			what, data[0], NewestFormat)
	}
	if len(data) == 0 || data[0] == 0 || !json.Valid(data[1:]) {
		return value, fault.New(fault.Damaged, "the %s is damaged", what)
	}
	decoder := json.NewDecoder(bytes.NewReader(data[1:]))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		return value, fault.New(fault.NewerFormat, "the %s is from a later release (%v); upgrade this member",
			what, err)
	}
	return value, nil
}
