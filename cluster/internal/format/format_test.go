package format

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func readAll(in io.Reader, format Format, limit int) (messages []string, err error) {
	for r := NewReader(in, format, Limit{Bytes: limit}); ; {
		message, err := r.Next()
		if errors.Is(err, io.EOF) {
			return messages, nil
		} else if err != nil {
			return messages, err
		}
		messages = append(messages, string(message))
	}
}

func TestReading(t *testing.T) {
	long := strings.Repeat("x", bufferSize)
	for _, c := range []struct {
		name   string
		format Format
		limit  int
		input  string
		want   []string
		err    string
	}{
		{"nothing", Lines, 9, "", nil, ""},
		{"every byte", Lines, 9, "\uFEFFa\r\n\n\x00\xff\nlast", []string{"\uFEFFa\r", "", "\x00\xff", "last"}, ""},
		{"at the limit", Lines, 3, "abc\nabcd\nz\n", []string{"abc"}, "message 2 is over the limit of 3"},
		{"as long as the buffer", Lines, bufferSize, long + "\n" + long, []string{long, long}, ""},
		{"longer than the buffer", Lines, 1 << 20, long + "y\nz\n", []string{long + "y", "z"}, ""},
		{"empty and not", LengthPrefixed, 9, "\x00\x00\x00\x00\x02\x00\x00\x00a\n", []string{"", "a\n"}, ""},
		{
			"cut length",
			LengthPrefixed,
			9,
			"\x01\x00\x00\x00a\x01\x00",
			[]string{"a"},
			"message 2, at byte 5, has 2 of the 4 bytes of its length",
		},
		{"no payload", LengthPrefixed, 9, "\x03\x00\x00\x00", nil, "has 0 of the 3 bytes of its payload"},
		{"huge length", LengthPrefixed, 9, "\xff\xff\xff\xff", nil, "length of 4294967295"},
		{
			"as saved on Windows",
			NDJSON,
			9,
			"\uFEFF{\"Data\":\"a\"}\r\n\r\n{\"data_base64\":\"/w==\"}\r\n{\"data\":\"\"}",
			[]string{"a", "\xff", ""},
			"",
		},
		{"real replacement character", NDJSON, 9, `{"data":"\uFFFD"}`, []string{"\uFFFD"}, ""},
		{"lone surrogate", NDJSON, 9, `{"data":"\ud800"}`, nil, "surrogate"},
		{"not UTF-8", NDJSON, 9, "{\"data\":\"\xe9\"}", nil, "line 1: it is not UTF-8"},
		{
			"no payload field",
			NDJSON,
			9,
			"{\"data\":\"a\"}\n\n{\"price\":1}\n",
			[]string{"a"},
			"line 3: each line must be",
		},
		{"both fields", NDJSON, 9, `{"data":"a","data_base64":"YQ=="}`, nil, "either"},
		{"nested payload", NDJSON, 9, `{"data":{"a":1}}`, nil, "either"},
		{"bad base64", NDJSON, 9, `{"data_base64":"*"}`, nil, "base64"},
		{"too long once decoded", NDJSON, 2, `{"data":"abc"}`, nil, "message 1 is over"},
	} {
		t.Run(string(c.format)+"/"+c.name, func(t *testing.T) {
			got, err := readAll(iotest.HalfReader(strings.NewReader(c.input)), c.format, c.limit)
			if !slices.Equal(got, c.want) || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
				t.Fatalf("got %.40q, %v; want %.40q, %s", got, err, c.want, c.err)
			}
		})
	}
}

type endless struct {
	pattern []byte
	read    int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.pattern[(e.read+i)%len(e.pattern)]
	}
	e.read += len(p)
	return len(p), nil
}

func TestEndlessLineIsRefusedAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	in := &endless{pattern: []byte("x")}
	if _, err := readAll(in, Lines, limit); !errors.Is(err, fault.TooLarge) || in.read > limit+bufferSize {
		t.Fatalf("got %v after %d bytes", err, in.read)
	}
}

func TestFailedReadYieldsNoPartOfALine(t *testing.T) {
	got, err := readAll(io.MultiReader(strings.NewReader("whole\npart"), iotest.ErrReader(iotest.ErrTimeout)), Lines,
		99)
	if !slices.Equal(got, []string{"whole"}) || !errors.Is(err, iotest.ErrTimeout) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestAnyBytesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		binary := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
		sent := rapid.SliceOf(rapid.OneOf(rapid.String(), binary)).Draw(t, "messages")
		format := rapid.SampledFrom([]Format{LengthPrefixed, NDJSON}).Draw(t, "format")
		var stream bytes.Buffer
		w := NewWriter(&stream, format)
		for _, message := range sent {
			if err := w.Write(model.Message{Data: []byte(message)}); err != nil {
				t.Fatal(err)
			}
		}
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		if got, err := readAll(&stream, format, 1<<20); err != nil || !slices.Equal(got, sent) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestNoAllocationPerMessage(t *testing.T) {
	for format, pattern := range map[Format]string{Lines: "order\n", LengthPrefixed: "\x05\x00\x00\x00order"} {
		r, w := NewReader(&endless{pattern: []byte(pattern)}, format, Limit{Bytes: 99}), NewWriter(io.Discard, format)
		allocations := testing.AllocsPerRun(1000, func() {
			message, err := r.Next()
			if err != nil || w.Write(model.Message{Data: message}) != nil {
				t.Fatal(format, err)
			}
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations a message", format, allocations)
		}
	}
}
