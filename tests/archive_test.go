package tests

import (
	"archive/zip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// unpackGolden writes out the directory that archive/store/testdata/README.md describes.
func unpackGolden(t *testing.T, dir string) {
	packed, err := zip.OpenReader("../archive/store/testdata/member-format-1.zip")
	harness.Must(t, err)
	defer packed.Close()
	harness.Must(t, os.CopyFS(dir, packed))
}

func goldenLines(channel string, from, end int) string {
	var lines strings.Builder
	for position := from; position < end; position++ {
		lines.WriteString((fmt.Sprint(channel, " ", position) + strings.Repeat(".", 100))[:100] + "\n")
	}
	return lines.String()
}

func TestMemberStartsOnTheGoldenDirectory(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true})
	member := c.Member("n1")
	unpackGolden(t, member.DataDir)
	c.MustRun("", "archive", "migrate", "--data", member.DataDir)
	member.Start()
	c.WaitHealthy()
	// The producer's count outlives the purged segment and the truncation.
	c.MustRun(goldenLines("quotes", 0, 1810), "record", "quotes", "--producer", "feed", "--resume")
	if c.MustRun("", "replay", "orders") != goldenLines("orders", 504, 2100) || c.MustRun("", "replay", "quotes") != goldenLines("quotes", 504, 1810) {
		t.Error("the recordings differ from what was written")
	}
	if busy := c.Run("", "archive", "verify", "--data", member.DataDir); busy.Code != 1 || !strings.Contains(busy.Stderr, `member "n1"`) {
		t.Errorf("verifying a directory that is in use: %+v", busy)
	}
	member.Stop()
	c.MustRun("", "archive", "verify", "--data", member.DataDir)
}

func TestOfflineVerifyAndDumpOfADamagedDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	unpackGolden(t, dir)
	run := func(code int, args ...string) string {
		t.Helper()
		result := harness.Run(t, "", append([]string{"archive", "--data=" + dir}, args...)...)
		if result.Code != code {
			t.Fatalf("%v exited %d: %s", args, result.Code, result.Stderr)
		}
		return result.Stdout
	}
	var batches []struct{ First, End int }
	harness.Must(t, json.Unmarshal([]byte(run(0, "dump", "orders", "--json")), &batches))
	if batches[0].First != 504 || batches[len(batches)-1].End != 2100 || !strings.Contains(run(0, "dump"), "quotes") {
		t.Errorf("the batches are %v, or the catalog lacks a recording", batches)
	}

	// Only the record of the clean stop is left to tell that the active recording went further.
	for _, name := range []string{"1/00000000000000001004.seg", "3/00000000000000001404.seg", "3/00000000000000001404.idx"} {
		harness.Must(t, os.Remove(filepath.Join(dir, "recordings", name)))
	}
	if out := run(1, "verify"); !strings.Contains(out, "positions 1004..1504") || !strings.Contains(out, "1004.seg") || !strings.Contains(out, "positions 1404..1800") {
		t.Errorf("verify said %s", out)
	}
	if run(1, "dump", "1", "--format", "lines") != goldenLines("orders", 504, 1004)+goldenLines("orders", 1504, 2100) {
		t.Error("dump did not print all that is left")
	}
}

func TestOfflineVerifyChecksDetachedSegmentsAndTheRaftState(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	member := c.Members[0]
	history := recordHistory(c, "orders", 512<<10)
	succeeds(c.Client().DetachSegments(t.Context(), history.Recording, history.End()/2))(t)
	member.Stop()
	verify := []string{"archive", "verify", "--data", member.DataDir}
	c.MustRun("", verify...)

	detached := succeeds(filepath.Glob(recordingFolder(member, history.Recording, "detached", "*.seg")))(t)[0]
	content := succeeds(os.ReadFile(detached))(t)
	content[len(content)/2] ^= 1
	harness.Must(t, os.WriteFile(detached, content, 0o600))
	if got := c.Run("", verify...); got.Code != 1 || !strings.Contains(got.Stdout, "of "+detached) {
		t.Errorf("with a flipped bit in a detached segment: %+v", got)
	}
	harness.Must(t, os.Remove(detached))
	c.MustRun("", verify...)

	harness.Must(t, os.Truncate(filepath.Join(member.DataDir, "raft", "raft.db"), 100))
	wantRefusal(t, c.Run("", verify...), "the Raft state is damaged")
}

// writeAeronArchive writes one recording, never stopped, of frames that fill one segment of one term.
func writeAeronArchive(t *testing.T) (dir, lines string) {
	const termLength, frameLength = 16 << 20, 4096
	le, segment, catalog := binary.LittleEndian, make([]byte, termLength), make([]byte, 32+192)
	var all strings.Builder
	for offset := 0; offset < termLength; offset += frameLength {
		message := fmt.Sprintf("%-*d", frameLength-32, offset)
		le.PutUint64(segment[offset:], frameLength|0xc0<<40|1<<48)
		le.PutUint32(segment[offset+8:], uint32(offset))
		copy(segment[offset+32:], message)
		all.WriteString(message + "\n")
	}
	for offset, value := range map[int]uint32{
		0: 0x030100, 4: 32, 8: 1, 16: 64, 32: 160, 36: 1,
		32 + 80: 1<<32 - 1, 32 + 84: 1<<32 - 1, 32 + 92: termLength, 32 + 96: termLength, 32 + 100: frameLength, 32 + 116: 9,
	} {
		le.PutUint32(catalog[offset:], value)
	}
	copy(catalog[32+120:], "aeron:ipc")
	dir = t.TempDir()
	harness.Must(t, os.WriteFile(filepath.Join(dir, "archive.catalog"), catalog, 0o600))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "0-0.rec"), segment, 0o600))
	return dir, all.String()
}

func TestAeronImportThatIsKilledCarriesOn(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	dir, want := writeAeronArchive(t)
	first, observer := c.Spawn(harness.Command{Args: []string{"archive", "import-aeron", dir}}), c.Client()
	harness.WaitFor(t, "the import to store messages", func() bool {
		r, err := observer.Newest(c.Context(), client.Filter{})
		return err == nil && r.End > 0
	})
	first.Kill()
	if out := c.MustRun("", "archive", "import-aeron", dir, "--json"); !strings.HasPrefix(out, `[{"aeron_id":0,"id":1,`) {
		t.Errorf("the second run printed %s", out)
	}
	if c.MustRun("", "replay", "aeron:ipc") != want {
		t.Error("the copy differs")
	}
}

func TestTwoAeronImportsAcrossAFailoverMakeOneCopy(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	dir, want := writeAeronArchive(t)
	command, observer, leader := harness.Command{Args: []string{"archive", "import-aeron", dir, "--json"}}, c.Client(), c.Leader()
	runs := []*harness.Process{c.Spawn(command), c.Spawn(command)}
	harness.WaitFor(t, "an import to begin", func() bool {
		_, err := observer.Newest(c.Context(), client.Filter{})
		return err == nil
	})
	leader.Kill()
	for _, run := range runs {
		if result := run.Wait(); result.Code != 0 || !strings.HasPrefix(result.Stdout, `[{"aeron_id":0,"id":1,`) {
			t.Errorf("a run gave %+v", result)
		}
	}
	if listed := succeeds(observer.List(c.Context(), client.Filter{}))(t); len(listed) != 1 || c.MustRun("", "replay", "1") != want {
		t.Errorf("the cluster has %+v", listed)
	}
}
