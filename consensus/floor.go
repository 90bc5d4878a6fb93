package consensus

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Stored is the Raft state of a directory that no node has open.
type Stored struct {
	raftstate.Memory
	Servers raftstate.Servers
}

// Inspect checks and reads a directory's state, and writes nothing. It fails as Open does.
func Inspect(fsys vfs.FS, dir string) (Stored, error) {
	s, err := readStore(fsys, dir)
	if err != nil {
		return Stored{}, err
	}
	s.closeSnapshot()
	index, term := s.last()
	memory := raftstate.Memory{Term: raftstate.Term(s.term.Load()), Log: logEnd(index, term)}
	return Stored{memory, s.servers()}, nil
}

func logEnd(index, term uint64) raftstate.LogEnd {
	return raftstate.LogEnd{Term: raftstate.Term(term), Index: catalog.Index(index)}
}

// forfeitVotes makes the store say that this member has voted in every term up to this one, for nobody.
func (s *store) forfeitVotes(upTo raftstate.Term) error {
	if upTo == 0 {
		return nil
	}
	term := max(uint64(upTo), s.term.Load())
	return errors.Join(
		s.SetUint64([]byte(termKey), term),
		s.SetUint64([]byte(voteTermKey), term),
		s.Set([]byte(voteKey), []byte("nobody")))
}

var errBelowFloor = errors.New("the candidate lacks entries that this member may once have stored")

// checkFloor refuses a candidate, this member included, whose log is behind Config.Floor.
func (t *network) checkFloor(lastIndex, lastTerm uint64) error {
	if logEnd(lastIndex, lastTerm).Before(t.node.config.Floor.Log) {
		return errBelowFloor
	}
	return nil
}

// ErrOverwritten is why a member stops that has applied entries which its leader lacks.
var ErrOverwritten = errors.New("the cluster has gone on without committed catalog entries")

// checkOverwrite stops a member whose applied entries a leader wants to replace. Raft never does that
// unless another member's disk has forgotten a commit, and going on would leave two catalogs.
func (t *network) checkOverwrite(request *raft.AppendEntriesRequest) error {
	store := t.node.store
	if t.node.config.Applied == nil || request.Term < store.term.Load() {
		return nil
	}
	for _, entry := range request.Entries {
		if catalog.Index(entry.Index) > t.node.config.Applied() {
			break
		}
		var own raft.Log
		if store.readEntry(entry.Index, &own) == nil && own.Term != entry.Term {
			return fmt.Errorf("%w from entry %d on, so another member's disk has lost synced data; "+
				"keep this directory, which has what was lost, and start with an empty one",
				ErrOverwritten, entry.Index)
		}
	}
	return nil
}
