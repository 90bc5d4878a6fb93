package catalog

import (
	"bytes"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Each line is a mutation, so that one can meet what another has made: days, consumers and objects.
func FuzzMutationsOfFormat2(f *testing.F) {
	before := coldFixture(f)
	for _, mutations := range [][]Mutation{
		{uploading(before, 2, 90, 100), {Recording: 2, Cold: &ColdChange{Missing: 1}}},
		{{Recording: 2, Consumer: &ConsumerChange{Name: "audit", Open: &OpenConsumer{}}}, {Recording: 2, Rename: "b"}},
		{{Recording: 2, Truncate: &Truncate{At: 45}}, {Recording: 2, Extend: &Extend{From: 45}}},
		{{Recording: 1, Roll: &Roll{Span: before.Recordings.Get(1).LastSpan().ID, At: 1000}}, {Recording: 1, Purge: true}},
	} {
		var lines []byte
		for _, m := range mutations {
			m.Epoch = before.Epoch.Number
			lines = append(append(lines, m.Encode()...), '\n')
		}
		f.Add(lines, uint64(60), uint64(3))
	}
	f.Fuzz(func(t *testing.T, lines []byte, position, span uint64) {
		c := before
		for line := range bytes.Lines(lines) {
			if m, err := DecodeMutation(bytes.TrimSuffix(line, []byte("\n"))); err == nil {
				c, _, _ = c.Apply(c.Index+1, m)
			}
		}
		if again, err := decodeSnapshot(c.Encode()); err != nil || !bytes.Equal(again.Encode(), c.Encode()) {
			t.Fatalf("the catalog reads back as another, or gives %v", err)
		}
		// A cursor is two numbers that come from any client.
		cursor := Cursor{Position: batch.Position(position), Span: batch.SpanID(span)}
		for r := range c.Recordings.All() {
			_ = c.CheckChainCursor(r, cursor)
			if own := r.CursorAt(cursor.Position); r.CheckCursor(own) != nil {
				t.Errorf("recording %d refuses its own cursor %+v", r.ID, own)
			}
		}
	})
}
