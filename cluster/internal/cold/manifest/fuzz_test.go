package manifest

import (
	"encoding/json"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

func FuzzPointKey(f *testing.F) {
	whole := Point{Cluster: ours, Time: 1_800_000_000e9, Index: 7}
	for _, key := range []string{whole.Key(), whole.Key() + partialMark, whole.Key() + ".tmp", manifestsOf(ours) + "1-2"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		p, isPoint := pointOf(ours, key)
		if again, _ := pointOf(ours, p.Key()); isPoint && (p.Key() != key || again != p) {
			t.Errorf("%q is taken for %+v", key, p)
		}
	})
}

// The part gets a right checksum, so that its rows reach the catalog, a restore and the collector.
func FuzzPart(f *testing.F) {
	b := newBackedUp(f, 2)
	p, _ := b.write()
	sound, err := readRoot(f.Context(), b.memory, p)
	must(f, err)
	var texts [][]byte
	for i, part := range sound.Parts {
		text, err := part.read(f.Context(), b.memory)
		must(f, err)
		texts = append(texts, text)
		f.Add(uint8(i), text)
	}
	f.Fuzz(func(t *testing.T, which uint8, text []byte) {
		memory, manifest := buckettest.NewMemory(), sound
		d, parts := newDraft(memory, p), slices.Clone(texts)
		parts[int(which)%len(parts)] = text
		manifest.Parts = slices.Clone(sound.Parts)
		for i, text := range parts {
			manifest.Parts[i].Checksum = crc32.Checksum(text, castagnoli)
			must(t, d.put(t.Context(), manifest.Parts[i].Key, text))
		}
		encoded, err := json.Marshal(manifest)
		must(t, err)
		must(t, d.put(t.Context(), p.Key(), encoded))

		needed := map[string]bool{}
		needsErr := Needs(t.Context(), memory, []Point{p}, func(key string) { needed[key] = true })
		c, err := Read(t.Context(), memory, p)
		if err != nil {
			return
		}
		for row := range c.Objects.All() {
			if needsErr == nil && !needed[row.Object.Key()] {
				t.Errorf("the collector would not spare %s", row.Object.Key())
			}
		}
		if uploaded, err := c.AsUploaded(); err == nil {
			uploaded.Restored("n1", 1, 1)
		}
	})
}
