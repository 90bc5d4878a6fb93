package catalog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const snapshotName = "catalog snapshot"

// WriteSnapshot writes the catalog's format and then its JSON. It holds one row of that at a time.
func (c *Catalog) WriteSnapshot(to io.Writer) error {
	out := bufio.NewWriterSize(to, 64<<10)
	head := encode(c.Format(), &c.Head)
	_, _ = out.Write(bytes.TrimSuffix(head, []byte("}"))) // out keeps its first error
	writeRows(out, "recordings", c.Recordings.All())
	writeRows(out, "outcomes", c.Outcomes.All())
	writeRows(out, "events", c.Events.All())
	writeRows(out, "tombstones", c.Tombstones.All())
	writeRows(out, "objects", c.Objects.All())
	writeRows(out, "consumers", c.Consumers.All())
	_ = out.WriteByte('}')
	return out.Flush()
}

// writeRows leaves out a list that is empty.
func writeRows[R Row](out *bufio.Writer, name string, rows iter.Seq[R]) {
	before, after := `,"`+name+`":[`, ""
	for row := range rows {
		_, _ = out.WriteString(before)
		if _, err := out.Write(marshal(row)); err != nil {
			return
		}
		before, after = ",", "]"
	}
	_, _ = out.WriteString(after)
}

// Encode returns what WriteSnapshot writes.
func (c *Catalog) Encode() []byte {
	var snapshot bytes.Buffer
	_ = c.WriteSnapshot(&snapshot) // a buffer cannot fail
	return snapshot.Bytes()
}

// ReadSnapshot returns the newer of two catalogs: the one that WriteSnapshot wrote, and the present one,
// which may be nil. Of a snapshot that is not newer it reads only the beginning.
func ReadSnapshot(from io.Reader, present *Catalog) (*Catalog, error) {
	source := &watchedReader{from: from}
	c, err := readSnapshot(bufio.NewReaderSize(source, 64<<10), present)
	if source.failure != nil {
		return nil, fmt.Errorf("read the %s: %w", snapshotName, source.failure)
	}
	return c, err
}

// watchedReader tells a failure to read from a fault in what was read.
type watchedReader struct {
	from    io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}

func readSnapshot(in *bufio.Reader, present *Catalog) (*Catalog, error) {
	format, _ := in.ReadByte() // with none to read it is 0, which is no format
	if err := checkFormat(snapshotName, Format(format)); err != nil {
		return nil, err
	}
	r := snapshotReader{json: json.NewDecoder(in), rows: Builder{Like: present}}
	r.json.DisallowUnknownFields()
	if err := r.expect('{'); err != nil {
		return nil, err
	}
	for r.json.More() {
		if err := r.readField(); err != nil {
			return nil, err
		}
		if present != nil && r.head.Index != 0 && r.head.Index <= present.Index {
			return present, nil
		}
	}
	if err := r.expect('}'); err != nil {
		return nil, err
	}
	if _, err := r.json.Token(); !errors.Is(err, io.EOF) {
		return nil, errDamagedSnapshot(errors.New("more follows its end"))
	}
	c, err := r.rows.Catalog(r.head)
	if err != nil {
		return nil, errDamagedSnapshot(err)
	}
	return c, nil
}

type snapshotReader struct {
	json *json.Decoder
	head Head
	rows Builder
}

func (r *snapshotReader) expect(want json.Delim) error {
	if token, err := r.json.Token(); err != nil || token != want {
		return errDamagedSnapshot(fmt.Errorf("a %s is missing", want))
	}
	return nil
}

func (r *snapshotReader) readField() error {
	token, err := r.json.Token()
	name, isName := token.(string)
	if err != nil || !isName {
		return errDamagedSnapshot(errors.New("a field has no name"))
	}
	switch name {
	case "recordings":
		return readRows(r, r.rows.AddRecording)
	case "outcomes":
		return readRows(r, r.rows.AddOutcome)
	case "events":
		return readRows(r, r.rows.AddEvent)
	case "tombstones":
		return readRows(r, r.rows.AddTombstone)
	case "objects":
		return readRows(r, r.rows.AddObject)
	case "consumers":
		return readRows(r, r.rows.AddConsumer)
	}
	var value json.RawMessage
	if err := r.json.Decode(&value); err != nil {
		return errDamagedSnapshot(err)
	}
	field, _ := json.Marshal(map[string]json.RawMessage{name: value}) // the value has just been parsed
	return decodeStrictly(snapshotName, field, &r.head)
}

func readRows[R Row](r *snapshotReader, add func(R) error) error {
	if err := r.expect('['); err != nil {
		return err
	}
	for r.json.More() {
		var row R
		err := r.json.Decode(&row)
		_, badSyntax := errors.AsType[*json.SyntaxError](err)
		switch {
		case badSyntax, errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
			return errDamagedSnapshot(err)
		case err != nil:
			return errLaterRelease(snapshotName, err)
		}
		if err := add(row); err != nil {
			return errDamagedSnapshot(err)
		}
	}
	return r.expect(']')
}

func errDamagedSnapshot(cause error) error {
	return fault.New(fault.Damaged, "the %s is damaged (%v)", snapshotName, cause)
}
