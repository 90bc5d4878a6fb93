package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// patchFile overwrites a part of a file.
func patchFile(t *testing.T, path string, offset int, with []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	copy(data[offset:], with)
	harness.Must(t, os.WriteFile(path, data, 0o600))
}

func TestAeronImportRefusesDoubtUntilAFlagDecides(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	dir, lines := writeAeronArchive(t)
	// The second frame loses its length, and the catalog entry gets a checksum of no known algorithm.
	const frameLength, entryChecksumAt = 4096, 40
	patchFile(t, filepath.Join(dir, "0-0.rec"), frameLength, make([]byte, 4))
	patchFile(t, filepath.Join(dir, "archive.catalog"), entryChecksumAt, []byte{1})

	for _, refused := range []struct {
		flags []string
		next  string
	}{
		{nil, "--ignore-checksums"},
		{[]string{"--doubtful-tail=drop"}, "--ignore-checksums"},
		{[]string{"--ignore-checksums"}, "--doubtful-tail 0=drop"},
		{[]string{"--ignore-checksums", "--doubtful-tail=keep"}, "cannot be kept"},
		{[]string{"--doubtful-tail=maybe"}, "use keep or drop"},
	} {
		result := c.Run("", append([]string{"archive", "import-aeron", dir}, refused.flags...)...)
		if result.Code == 0 || !strings.Contains(result.Stderr, refused.next) {
			t.Errorf("with %v: %+v", refused.flags, result)
		}
	}
	if listed := succeeds(c.Client().List(c.Context(), client.Filter{}))(t); len(listed) != 0 {
		t.Fatalf("the refused imports left %+v", listed)
	}

	c.MustRun("", "archive", "import-aeron", dir, "--ignore-checksums", "--doubtful-tail", "0=drop")
	first, _, _ := strings.Cut(lines, "\n")
	if c.MustRun("", "replay", "aeron:ipc") != first+"\n" {
		t.Error("the copy is not the message before the gap")
	}
}
