package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const (
	inHeader  = 26 // of a batch: a byte of its first position
	inPayload = batch.HeaderSize + 20
)

func contentOf(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return data
}

// flipBitAt changes a file in place, and returns a check that its bytes are back as they were.
func flipBitAt(t *testing.T, path string, offset int) (restored func() bool) {
	t.Helper()
	sound := contentOf(t, path)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	harness.Must(t, err)
	_, err = file.WriteAt([]byte{sound[offset] ^ 4}, int64(offset))
	harness.Must(t, errors.Join(err, file.Close()))
	return func() bool {
		now, _ := os.ReadFile(path)
		return bytes.Equal(now, sound)
	}
}

// settledHistory is a history that every member has written.
func settledHistory(c *harness.Cluster, size int) *harness.Producer {
	p := recordHistory(c, "orders", size)
	for _, m := range c.Members {
		m.WaitWritten(p.Recording, p.End())
	}
	return p
}

func TestADamagedMemberThatLeadsIsRepairedAndHarmsNoOtherCopy(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--scrub-rate", "0"}})
	p := settledHistory(c, 1<<20)
	m := c.Members[0]
	unharmed := pinFiles(t, slices.Concat(c.Members[1].Segments(p.Recording), c.Members[2].Segments(p.Recording)))
	segments := m.Segments(p.Recording)
	for _, path := range []string{segments[1], segments[len(segments)-1]} {
		for _, offset := range []int{inPayload, inHeader} {
			m.Stop()
			restored := flipBitAt(t, path, offset)
			m.Start()
			c.MakeLeader(m)
			c.Intact(p)
			harness.WaitFor(t, "the repair", restored)
			waitOnlyVoters(c)
			unharmed()
		}
	}
	c.Intact(p.Send(10))
}

// damageWhatOnlyTheLeaderHas spoils the message that send brings after the first so many, before any follower has it.
func damageWhatOnlyTheLeaderHas(t *testing.T, c *harness.Cluster, id client.RecordingID, first client.Position, send func()) {
	t.Helper()
	for _, m := range c.Members {
		m.WaitWritten(id, first)
	}
	release := c.Drop(func(f harness.Flow) bool { return f.Path == "/v1/peer/follow" || f.Path == "/v1/peer/replay" })
	defer release()
	send()
	var leader int // whoever leads by then, since followers that hear nothing soon elect another
	harness.WaitFor(t, "a leader to write the message", func() bool {
		leader = slices.IndexFunc(c.Members, func(m *harness.Member) bool { return m.Written(id) > first })
		return leader >= 0
	})
	segment := c.Members[leader].Segments(id)[0]
	flipBitAt(t, segment, len(contentOf(t, segment))-1)
}

func TestDamageInWhatOnlyTheLeaderHasIsSentAgain(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id := c.Record("orders", client.StartOptions{})
	producer := c.Producer(id, harness.Load{}).Send(10)
	damageWhatOnlyTheLeaderHas(t, c, id, 10, func() { producer.Queue(1) })
	c.Intact(producer.Send(1))
	c.WaitHealthy()
	c.SameSegments(id)
}

func TestDamageInWhatOnlyAStandbysLeaderHasIsCopiedAgain(t *testing.T) {
	t.Parallel()
	source := harness.New(t, harness.Options{Members: 1})
	standby := harness.New(t, harness.Options{Proxied: true})
	succeeds(standby.Client().StartStandby(t.Context(), client.StandbyOptions{Source: source.Addresses()}))(t)
	id := source.Record("orders", client.StartOptions{})
	producer := source.Producer(id, harness.Load{}).Send(10)
	damageWhatOnlyTheLeaderHas(t, standby, id, 10, func() { producer.Send(1) })
	producer.Send(1)
	want := contentOf(t, source.Members[0].Segments(id)[0])
	for _, m := range standby.Members {
		harness.WaitFor(t, m.Name+" to have the source's bytes", func() bool {
			standby.Run("", "verify") // a leader that was deposed in time may not have read its damage
			got, _ := os.ReadFile(m.Segments(id)[0])
			return bytes.Equal(got, want)
		})
	}
	standby.WaitHealthy()
}

func TestTheScrubRepairsUnasked(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := settledHistory(c, 2<<20)
	m := c.Members[0]
	m.Stop()
	segments := m.Segments(p.Recording)
	restored := flipBitAt(t, segments[1], inPayload)
	removed, cut := contentOf(t, segments[3]), contentOf(t, segments[4])
	harness.Must(t, errors.Join(os.Remove(segments[3]), os.Truncate(segments[4], 1000)))
	m.Start()
	harness.WaitFor(t, "the repairs", func() bool {
		back, _ := os.ReadFile(segments[3])
		return restored() && bytes.Equal(back, removed) && bytes.Equal(contentOf(t, segments[4]), cut)
	})
	waitOnlyVoters(c)
}

func TestDamageThatAReaderMeetsIsRepaired(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--scrub-rate", "0"}})
	p := settledHistory(c, 2<<20)
	// Each member has a different segment damaged, so whichever the reader picks, it meets some.
	var repairs []func() bool
	for i, m := range c.Members {
		repairs = append(repairs, flipBitAt(t, m.Segments(p.Recording)[1+i], inPayload))
	}
	reader := c.Read(p.Recording, client.ReplayOptions{})
	harness.Must(t, reader.Wait())
	reader.Saw(p)
	harness.WaitFor(t, "a repair", func() bool { return slices.ContainsFunc(repairs, func(done func() bool) bool { return done() }) })
}

func TestVerifyRepairsAndCompares(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--scrub-rate", "0"}})
	p := settledHistory(c, 1<<20)
	if out := c.MustRun("", "verify"); out != "recording 1, positions 0..256: all members agree\n" {
		t.Errorf("verify printed %q", out)
	}
	path := c.Member("n2").Segments(p.Recording)[1]
	sound := contentOf(t, path)
	header := batch.Batch(sound).Header()
	restored := flipBitAt(t, path, inPayload)
	if out := c.MustRun("", "verify", "orders"); !restored() || !strings.Contains(out, fmt.Sprintf("repaired: n2 at position %d\n", header.First)) {
		t.Errorf("the file is restored: %v, and verify printed %q", restored(), out)
	}

	// Another time under a correct checksum shows only in a comparison.
	header.Time++
	batch.Batch(sound).Stamp(header)
	harness.Must(t, os.WriteFile(path, sound, 0o600))
	if result := c.Run("", "verify"); result.Code != 1 || !strings.Contains(result.Stdout, "the members differ") || !strings.Contains(result.Stdout, "n1 and n3") {
		t.Errorf("verify exited with code %d: %s", result.Code, result.Stdout)
	}
	c.Member("n2").Kill()
	if result := c.Run("", "verify"); result.Code != 1 || !strings.Contains(result.Stdout, "n2 is down, and was not checked") {
		t.Errorf("verify exited with code %d: %s", result.Code, result.Stdout)
	}
}

func TestDamageInEveryCopyIsAnErrorThatNamesThePosition(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := settledHistory(c, 2<<20)
	_, err := c.Client().Stop(t.Context(), p.Recording)
	harness.Must(t, err)
	firstOf := func(segment int) client.Position {
		return batch.Batch(contentOf(t, c.Members[0].Segments(p.Recording)[segment])).Header().First
	}
	at, after := firstOf(1), firstOf(2)
	for _, m := range c.Members {
		m.Stop()
	}
	for _, m := range c.Members {
		flipBitAt(t, m.Segments(p.Recording)[1], inPayload)
	}
	further := flipBitAt(t, c.Members[0].Segments(p.Recording)[4], inPayload)
	harness.Start(c.Members...)

	command := c.Spawn(harness.Command{Args: []string{"replay", "orders"}})
	got, err := readOwnCopy(c, p.Recording, "")
	mustFailAt(t, "a reader", err, client.ErrDamaged, at)
	if !slices.EqualFunc(got, firstMessages(p, int(at)), bytes.Equal) {
		t.Errorf("the reader got %d messages, which are not the %d before the damage", len(got), at)
	}
	if result := command.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, fmt.Sprint("damaged at position ", at)) || strings.Count(result.Stdout, "\n") != int(at) {
		t.Errorf("replay exited with code %d after %d lines: %s", result.Code, strings.Count(result.Stdout, "\n"), result.Stderr)
	}
	c.WaitStatus("the damage to be shown", func(status client.Status) bool {
		return namesProblem(status, fmt.Sprintf("damage in recording 1 at position %d, and no member that is up has a good copy", at))
	})
	harness.WaitFor(t, "the scrub to get past it, and repair what can be", further)

	c.MustRun("", "segments", "purge", "orders", fmt.Sprint(after), "--yes")
	waitOnlyVoters(c)
	c.Intact(p)
}

func TestIndexFilesAreRebuilt(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	p := stoppedHistory(t, c, "orders", 2<<20)
	m := c.Members[0]
	segments := m.Segments(p.Recording)
	sound := map[string][]byte{}
	for _, path := range segments {
		sound[indexOfSegment(path)] = contentOf(t, indexOfSegment(path))
	}
	kept := pinFiles(t, segments)
	for name, spoil := range map[string]func(){
		"some": func() {
			flipBitAt(t, indexOfSegment(segments[0]), 110)
			harness.Must(t, errors.Join(os.Remove(indexOfSegment(segments[2])), os.Truncate(indexOfSegment(segments[3]), 50)))
		},
		"the last": func() { flipBitAt(t, indexOfSegment(segments[len(segments)-1]), 16) },
		"all": func() {
			for path := range sound {
				harness.Must(t, os.Remove(path))
			}
		},
	} {
		m.Stop()
		spoil()
		m.Start()
		harness.Eventually(t, name+" to be rebuilt", func() error {
			for path, want := range sound {
				if got, _ := os.ReadFile(path); !bytes.Equal(got, want) {
					return fmt.Errorf("%s is not as it was", path)
				}
			}
			return nil
		})
		kept()
		middle := p.End() / 2
		if got := c.MustRun("", "replay", "orders", "--from", fmt.Sprint(middle), "--length", "1"); got != string(p.Message(int(middle)))+"\n" {
			t.Errorf("position %d holds %.40q", middle, got)
		}
	}
	c.Intact(p)
}

const raftSnapshotFile = "raft/snapshots/newest.snap"

// changeCatalog commits two catalog changes for each round, and leaves that many empty recordings.
func changeCatalog(t *testing.T, c *harness.Cluster, rounds int) {
	t.Helper()
	operator := c.Client()
	for range rounds {
		recording, err := operator.Start(t.Context(), "filler", 1, client.StartOptions{})
		harness.Must(t, err)
		_, err = operator.Stop(t.Context(), recording.ID)
		harness.Must(t, err)
	}
}

func waitForRaftSnapshot(t *testing.T, m *harness.Member) {
	t.Helper()
	harness.Eventually(t, m.Name+" to take a snapshot", func() error {
		_, err := os.Stat(filepath.Join(m.DataDir, raftSnapshotFile))
		return err
	})
}

func TestADamagedCatalogOrRaftStateCostsNoSegment(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--snapshot-every", "8"}})
	stopped, p := stoppedHistory(t, c, "yesterday", 512<<10), settledHistory(c, 512<<10)
	changeCatalog(t, c, 4)
	m := c.Members[0]
	waitOnlyVoters(c)
	kept := pinFiles(t, slices.Concat(m.Segments(stopped.Recording), m.Segments(p.Recording)))
	in := func(file string) string { return filepath.Join(m.DataDir, file) }
	for _, damage := range []struct {
		name  string
		spoil func()
	}{
		{"a bit of the catalog", func() { flipBitAt(t, in("catalog.db"), 20) }},
		{"no catalog", func() { harness.Must(t, os.Remove(in("catalog.db"))) }},
		{"a bit of the snapshot", func() { flipBitAt(t, in(raftSnapshotFile), 60) }},
		{"a short Raft log and a short catalog", func() {
			harness.Must(t, errors.Join(os.Truncate(in("raft/raft.db"), 5000), os.Truncate(in("catalog.db"), 5000)))
		}},
	} {
		t.Log(damage.name)
		waitForRaftSnapshot(t, m)
		m.Stop()
		damage.spoil()
		p.Send(10)
		m.Start()
		waitOnlyVoters(c)
		if log := m.Process().Stderr(); !strings.Contains(log, "damaged") {
			t.Errorf("%s went unnoticed:\n%s", damage.name, log)
		}
		kept()
	}
	c.Intact(p)
	c.Intact(stopped)
}

func TestARebuiltCatalogIsNotActedOnUntilItHasReachedTheLeaders(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--snapshot-every", "8"}})
	p, m := stoppedHistory(t, c, "yesterday", 64<<10), c.Members[0]
	changeCatalog(t, c, 4)
	waitForRaftSnapshot(t, m)
	_, err := c.Client().Extend(t.Context(), p.Recording)
	harness.Must(t, err)
	later := c.Producer(p.Recording, harness.Load{}).Send(10) // which the snapshot knows nothing of
	m.WaitWritten(p.Recording, later.End())
	kept := pinFiles(t, m.Segments(p.Recording))
	harness.Kill(c.Members...)
	harness.Must(t, os.Remove(filepath.Join(m.DataDir, "catalog.db")))

	m.Start()
	if served := c.Run("", "replay", "1", "--member", m.Name, "--length", "1", "--timeout", "1s"); served.Stdout != "" {
		t.Error("it served a message by a catalog that may be old")
	}
	kept()
	harness.Start(c.Others(m)...)
	waitOnlyVoters(c)
	c.Intact(p, later)
}

func TestASingleNodeRefusesDamagedStateByNameAndKeepsItsSegments(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--snapshot-every", "8"}})
	m := c.Members[0]
	m.Name = "solo"
	m.Start()
	p := recordHistory(c, "orders", 512<<10)
	changeCatalog(t, c, 4)
	kept := pinFiles(t, m.Segments(p.Recording))
	for _, file := range []string{raftSnapshotFile, "member.json"} {
		waitForRaftSnapshot(t, m)
		m.Stop()
		path := filepath.Join(m.DataDir, file)
		flipBitAt(t, path, 30)
		if result := m.Spawn().Wait(); result.Code != 1 || !strings.Contains(result.Stderr, path+" is damaged") || !strings.Contains(result.Stderr, "--force-new-cluster") {
			t.Fatalf("with %s damaged it exited with code %d: %s", file, result.Code, result.Stderr)
		}
		kept()
		c.MustRun("", "recover", "--force-new-cluster", "--data", m.DataDir, "--name", m.Name, "--yes")
		m.Start()
		c.Intact(p)
	}
}
