package format

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func FuzzFormats(f *testing.F) {
	f.Add("a\r\n\n\xff last", uint8(9))
	f.Add("\x00\x00\x00\x00\x02\x00\x00\x00a\n\x01", uint8(2))
	f.Add("\uFEFF{\"data\":\"\\ud83d\\ude00\"}\r\n{\"data_base64\":\"/w==\"}\n{\"data\":\"\\ud800\"}", uint8(40))
	f.Fuzz(func(t *testing.T, input string, limit uint8) {
		for _, format := range []Format{Lines, LengthPrefixed, NDJSON} {
			messages, err := readAll(strings.NewReader(input), format, int(limit))
			if err != nil && !errors.Is(err, fault.Invalid) && !errors.Is(err, fault.TooLarge) {
				t.Fatalf("%s: an error without a cause: %v", format, err)
			}
			if trickled, _ := readAll(iotest.OneByteReader(strings.NewReader(input)), format, int(limit)); !slices.Equal(trickled, messages) {
				t.Fatalf("%s: %q at once, and %q byte by byte", format, messages, trickled)
			}
			written := rewrite(t, format, messages)
			if again, err := readAll(strings.NewReader(written), format, int(limit)); err != nil || !slices.Equal(again, messages) {
				t.Fatalf("%s: %q comes back as %q, %v", format, messages, again, err)
			}
			// Only NDJSON has more than one spelling. The others keep each byte, and may add a last line end.
			whole := written == input || format == Lines && written == input+"\n"
			if format != NDJSON && !whole && (err == nil || !strings.HasPrefix(input, written)) {
				t.Fatalf("%s: %q was read as %q, %v", format, input, messages, err)
			}
		}
	})
}

func rewrite(t *testing.T, format Format, messages []string) string {
	var out bytes.Buffer
	w := NewWriter(&out, format)
	for _, message := range messages {
		if err := errors.Join(w.Write(model.Message{Data: []byte(message)}), w.Flush()); err != nil {
			t.Fatal(err)
		}
	}
	return out.String()
}
