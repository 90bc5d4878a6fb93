package consensus

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

var lone = raftstate.Server{ID: "n1.ab", Address: "h:1", Voter: true}

func acceptSnapshot(io.Reader) error { return nil }

// encodeSnapshot returns the file that a store makes of a snapshot.
func encodeSnapshot(t testing.TB, head snapshotHead, state []byte) []byte {
	t.Helper()
	dir := t.TempDir()
	must(t, create(vfs.OS(), dir, func(s *store) error { return s.saveSnapshot(head, snapshotOf(state)) }))
	return readFile(t, snapshotPath(dir))
}

func decodeSnapshot(file []byte) (snapshotHead, []byte, error) {
	layout, err := checkSnapshot(bytes.NewReader(file), int64(len(file)))
	return layout.head, file[layout.stateAt:][:layout.stateSize], err
}

// filled returns an open store with a vote, a snapshot at index 10 and the entries from 5 to 60.
func filled(t testing.TB) *store {
	t.Helper()
	dir := t.TempDir()
	must(t, Create(vfs.OS(), dir, raftstate.Servers{lone}))
	s, err := openStore(vfs.OS(), dir, acceptSnapshot)
	must(t, err)
	t.Cleanup(func() { _ = s.close() })
	must(t, s.SetUint64([]byte(termKey), 3))
	must(t, s.SetUint64([]byte(voteTermKey), 3))
	must(t, s.Set([]byte(voteKey), []byte("candidate")))
	for index := uint64(2); index <= 60; index++ {
		must(t, s.StoreLog(&raft.Log{
			Index: index, Term: 3, Type: raft.LogType(index % 2), Data: bytes.Repeat([]byte("x"), int(index)),
		}))
	}
	must(t, s.saveSnapshot(snapshotHead{10, 3, membership{1, raftstate.Servers{lone}}}, snapshotOf([]byte("{}"))))
	must(t, s.DeleteRange(1, 4))
	return s
}

func TestAVoteIsNeverStoredWithAnEarlierCandidate(t *testing.T) {
	s := filled(t)
	want := func(term uint64, candidate string) {
		t.Helper()
		gotTerm, err := s.GetUint64([]byte(voteTermKey))
		must(t, err)
		got, err := s.Get([]byte(voteKey))
		if must(t, err); gotTerm != term || string(got) != candidate {
			t.Errorf("the stored vote is for %q in term %d, want %q in %d", got, gotTerm, candidate, term)
		}
	}
	must(t, s.SetUint64([]byte(termKey), 4))
	must(t, s.SetUint64([]byte(voteTermKey), 4))
	want(3, "candidate") // all that a crash here leaves
	must(t, s.Set([]byte(voteKey), []byte("another")))
	want(4, "another")
}

// contents is all that Raft could learn from the directory.
func contents(dir string) (string, error) {
	if err := checkPages(vfs.OS(), storePath(dir)); err != nil {
		return "", err
	}
	s := newStore(vfs.OS(), dir)
	_ = s.loadSnapshot()
	s.closeSnapshot()
	if err := s.openBolt(storePath(dir), true); err != nil {
		return "", err
	}
	defer func() { _ = s.bolt.Close() }()
	if err := s.load(); err != nil {
		return "", err
	}
	first, _ := s.FirstIndex()
	vote, _ := s.Get([]byte(voteKey))
	return fmt.Sprint(first, s.lastIndex, s.lastTerm, s.term.Load(), string(vote)), nil
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func wantRefusal(t *testing.T, dir, path string, kind error) {
	t.Helper()
	before, _ := os.ReadFile(path)
	machine := new(journal)
	node, err := Open(Config{Dir: dir, Self: lone, Machine: machine})
	if err == nil {
		_ = node.Close()
	}
	wantError(t, err, kind)
	if !strings.Contains(err.Error(), path) {
		t.Errorf("%q does not name %s", err, path)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) || machine.restores > 0 {
		t.Error("a refused Open changed something")
	}
}

func TestGoldenBytes(t *testing.T) {
	s := filled(t)
	term, err := s.bolt.Get([]byte(termKey))
	must(t, err)
	head := snapshotHead{7, 3, membership{1, raftstate.Servers{lone}}}
	snapshot := encodeSnapshot(t, head, []byte("state"))
	for want, got := range map[string][]byte{
		"d353ad4b01636d64": sealEntry(&raft.Log{Index: 7, Term: 3, Type: raft.LogCommand,
			Data: []byte("cmd")}).Data,
		"bb4ee34c010300000000000000": term,
		"5444534e450d5ae1010700000000000000030000000000000001000000000000002d000000" +
			"5b7b226964223a226e312e6162222c2261646472657373223a" +
			"22683a31222c22766f746572223a747275657d5d7374617465": snapshot,
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
	if decoded, state, err := decodeSnapshot(snapshot); !reflect.DeepEqual(decoded, head) || string(state) != "state" {
		t.Errorf("got %v, %q, %v", decoded, state, err)
	}
}

func TestDamagedFilesAreRefusedByName(t *testing.T) {
	s := filled(t)
	_, err := Open(Config{Dir: s.dir, Self: lone, Machine: new(journal)})
	wantError(t, err, fault.Conflict) // still open
	must(t, s.bolt.Close())
	for _, path := range []string{storePath(s.dir), snapshotPath(s.dir)} {
		sound := readFile(t, path)
		for _, damaged := range [][]byte{
			nil,
			sound[:len(sound)/8],
			make([]byte, len(sound)),
			bytes.ReplaceAll(bytes.ReplaceAll(sound, []byte("xxx"), []byte("xyx")), []byte("{}"), []byte("{|")),
		} {
			must(t, os.WriteFile(path, damaged, 0o600))
			wantRefusal(t, s.dir, path, fault.Damaged)
		}
		must(t, os.Remove(path))
		wantRefusal(t, s.dir, path, fault.Damaged)
		must(t, os.WriteFile(path, sound, 0o600))
	}
}

func TestAShortageIsNotDamage(t *testing.T) {
	for errno, damage := range map[syscall.Errno]bool{
		syscall.EMFILE: false, syscall.ENFILE: false, syscall.ENOMEM: false, syscall.EACCES: false, syscall.EIO: true,
		syscall.ENOENT: true,
	} {
		err := unreadable("raft.db", &os.PathError{Op: "open", Path: "raft.db", Err: errno})
		if errors.Is(err, fault.Damaged) != damage {
			t.Errorf("%v is reported as: %v", errno, err)
		}
	}
}

func TestOpeningASnapshotNeedsNoFile(t *testing.T) {
	saved := filled(t)
	must(t, saved.bolt.Close())
	loaded, err := openStore(vfs.OS(), saved.dir, acceptSnapshot)
	must(t, err)
	must(t, errors.Join(loaded.bolt.Close(), os.Remove(snapshotPath(saved.dir))))
	for _, s := range []*store{saved, loaded} {
		meta, source, err := s.Open(snapshotID)
		must(t, err)
		if state, err := io.ReadAll(source); string(state) != "{}" || meta.Index != 10 || meta.Size != 2 {
			t.Errorf("got %+v, %q, %v", meta, state, err)
		}
	}
}

func TestGapsAreDamage(t *testing.T) {
	for _, gap := range [][2]uint64{{30, 30}, {1, 11}} {
		s := filled(t)
		must(t, errors.Join(s.bolt.DeleteRange(gap[0], gap[1]), s.bolt.Close()))
		wantRefusal(t, s.dir, storePath(s.dir), fault.Damaged)
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	newer := func(label []byte) []byte {
		versioned := []byte{formatVersion + 1, 0xff}
		return append(binary.LittleEndian.AppendUint32(nil, checksum(label, versioned)), versioned...)
	}
	s := filled(t)
	entry := &raft.Log{Index: 61, Term: 3}
	entry.Data = newer(entryLabel(entry))
	must(t, errors.Join(s.bolt.StoreLog(entry), s.bolt.Close()))
	wantRefusal(t, s.dir, storePath(s.dir), fault.NewerFormat)

	must(t, os.WriteFile(snapshotPath(s.dir), append([]byte(snapshotMagic), newer([]byte(snapshotMagic))...), 0o600))
	wantRefusal(t, s.dir, snapshotPath(s.dir), fault.NewerFormat)
}

// A flip may land in a free page or in padding. It must never change what is read.
func TestNoFlippedBitGoesUnnoticed(t *testing.T) {
	s := filled(t)
	must(t, s.bolt.Close())
	want, err := contents(s.dir)
	must(t, err)
	sound := readFile(t, storePath(s.dir))
	f, err := os.OpenFile(storePath(s.dir), os.O_WRONLY, 0)
	must(t, err)
	defer func() { _ = f.Close() }()
	random, noticed := rand.New(rand.NewPCG(1, 2)), 0
	for offset, b := range sound {
		// The structure is at the start of each page; the rest is sampled.
		inPage := offset % os.Getpagesize()
		if inPage >= 96 && (b == 0 || random.IntN(24) != 0) || offset >= 12*os.Getpagesize() {
			continue
		}
		flipped := b ^ 1<<random.IntN(8)
		_, err := f.WriteAt([]byte{flipped}, int64(offset))
		must(t, err)
		if got, err := contents(s.dir); errors.Is(err, fault.Damaged) {
			noticed++
		} else if got != want {
			t.Fatalf("byte %d from %#x to %#x: got %s, %v, want %s", offset, b, flipped, got, err, want)
		}
		_, err = f.WriteAt([]byte{b}, int64(offset))
		must(t, err)
	}
	if noticed < 300 {
		t.Fatalf("only %d flips hit anything", noticed)
	}

	snapshot := readFile(t, snapshotPath(s.dir))
	for bit := range 8 * len(snapshot) {
		snapshot[bit/8] ^= 1 << (bit % 8)
		if _, _, err := decodeSnapshot(snapshot); err == nil || errors.Is(err, fault.NewerFormat) {
			t.Fatalf("bit %d of the snapshot: got %v", bit, err)
		}
		snapshot[bit/8] ^= 1 << (bit % 8)
	}
}

func TestASoundStoreIsNeverCalledDamaged(t *testing.T) {
	s := filled(t)
	random := rand.New(rand.NewPCG(3, 4))
	first, last := uint64(5), uint64(60)
	for round := range 120 {
		switch cut := random.Uint64N(last - first + 2); random.IntN(5) {
		case 0:
			if cut > 0 {
				first += cut
				must(t, s.saveSnapshot(snapshotHead{max(first-1, s.snapshot.index), 3, s.snapshot.membership}, snapshotOf(nil)))
				must(t, s.DeleteRange(0, first-1))
			}
		case 1:
			last = max(last-cut, s.snapshot.index)
			must(t, s.DeleteRange(last+1, 1<<40))
		default:
			var entries []*raft.Log
			for range random.IntN(300) {
				last++
				entries = append(entries, &raft.Log{
					Index: last, Term: 3, Data: make([]byte, random.IntN(1<<random.IntN(15))),
				})
			}
			must(t, s.StoreLogs(entries))
		}
		must(t, s.bolt.Close())
		reopened, err := openStore(vfs.OS(), s.dir, acceptSnapshot)
		if err != nil {
			t.Fatalf("round %d: %v", round, err)
		}
		s = reopened
		if got, _ := s.last(); got != last {
			t.Fatalf("round %d: the log ends at %d, not %d", round, got, last)
		}
	}
	must(t, s.bolt.Close())
}

func TestOpenFinishesAnInterruptedInstall(t *testing.T) {
	for _, index := range []uint64{30, 60, 90} {
		s := filled(t)
		must(t, s.bolt.Close())
		must(t, vfs.ReplaceFile(vfs.OS(), snapshotPath(s.dir),
			encodeSnapshot(t, snapshotHead{index, 4, s.snapshot.membership}, nil)))
		s, err := openStore(vfs.OS(), s.dir, acceptSnapshot)
		must(t, err)
		if last, err := s.LastIndex(); last != 0 || err != nil {
			t.Errorf("a snapshot at %d left a log up to %d: %v", index, last, err)
		}
		must(t, s.bolt.Close())
	}
}
