package ledger

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

func FuzzRestingFile(f *testing.F) {
	sound := appendRest(appendRest([]byte(restingHeader), 1, Rest{Shape: 7, End: 5}), 2, Rest{Shape: 8, Bytes: 9})
	f.Add(sound)
	f.Add(appendRest(sound, 1, Rest{})[:len(sound)+restSize-1])
	f.Add(appendRest(sound, 1, Rest{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		file := &restingFile{fs: vfs.OS(), path: filepath.Join(t.TempDir(), restingName)}
		if err := os.WriteFile(file.path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		rests, err := file.read()
		if err != nil {
			t.Fatal(err)
		}
		if file.wantsReplacing(len(rests)) {
			return
		}
		rests[3] = Rest{Shape: 1}
		if err := file.append(appendRest(nil, 3, rests[3])); err != nil {
			t.Fatal(err)
		}
		if again, err := file.read(); err != nil || !maps.Equal(again, rests) {
			t.Errorf("after one more rest there are %v, not %v: %v", again, rests, err)
		}
	})
}
