package format

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"time"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Writer writes messages through a buffer.
type Writer struct {
	out     *bufio.Writer
	format  Format
	encoder *json.Encoder
	prefix  [prefixSize]byte
}

// Place says where in the cluster an NDJSON line is from. The span is a string, since it may be too
// large for a reader's numbers.
type Place struct {
	Recording model.RecordingID `json:"recording,omitempty"`
	Position  model.Position    `json:"position"`
	Span      batch.SpanID      `json:"span,omitempty,string"`
}

type object struct {
	Place
	Time     time.Time `json:"time"`
	Producer string    `json:"producer"`
	Data     *string   `json:"data,omitempty"`
	Base64   []byte    `json:"data_base64,omitempty"`
}

// NewWriter returns a writer. Flush it after the last message.
func NewWriter(out io.Writer, format Format) *Writer {
	w := &Writer{out: bufio.NewWriterSize(out, bufferSize), format: format}
	w.encoder = json.NewEncoder(w.out)
	w.encoder.SetEscapeHTML(false)
	return w
}

// Write adds one message. Lines refuses one with a newline, which would read as two.
func (w *Writer) Write(message model.Message) error {
	return w.write(message, Place{Position: message.Position})
}

// Replay says where the message that was just read lies. The client's Reader is one.
type Replay interface {
	Recordings() []model.RecordingID
	Recording() model.RecordingID
	Cursor() model.Cursor
}

// WriteFrom is Write for the message that a reader has just returned. NDJSON names its recording if
// the replay has several, and its span if asked to.
func (w *Writer) WriteFrom(reader Replay, message model.Message, withSpan bool) error {
	place := Place{Position: message.Position}
	if len(reader.Recordings()) > 1 {
		place.Recording = reader.Recording()
	}
	if withSpan {
		place.Span = reader.Cursor().Span
	}
	return w.write(message, place)
}

func (w *Writer) write(message model.Message, place Place) error {
	// The buffer remembers a failure, so the last write of each case speaks for the first.
	switch w.format {
	case LengthPrefixed:
		binary.LittleEndian.PutUint32(w.prefix[:], uint32(len(message.Data)))
		_, _ = w.out.Write(w.prefix[:])
		_, err := w.out.Write(message.Data)
		return err
	case NDJSON:
		line := object{Place: place, Time: message.Time.UTC(), Producer: message.Producer, Base64: message.Data}
		if utf8.Valid(message.Data) {
			line.Data, line.Base64 = new(string(message.Data)), nil
		}
		return w.encoder.Encode(line)
	default:
		if bytes.IndexByte(message.Data, '\n') >= 0 {
			return fault.New(fault.Conflict,
				"the message at position %d holds a newline, which the format lines cannot carry; "+
					"use the format length-prefixed or ndjson", message.Position).At(message.Position)
		}
		_, _ = w.out.Write(message.Data)
		return w.out.WriteByte('\n')
	}
}

// Flush writes out what is buffered.
func (w *Writer) Flush() error { return w.out.Flush() }
