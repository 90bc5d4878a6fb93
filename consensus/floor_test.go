package consensus

import (
	"os"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestAMemberWithAFloorVotesForNoShorterLog(t *testing.T) {
	floors := map[catalog.MemberID]raftstate.Memory{}
	r := newRig(t, 3, func(c *Config) { c.Floor = floors[c.Self.ID] })
	r.commit(1)
	r.settle()
	leader := r.leader()
	restored, laggard := r.others(leader)[0], r.others(leader)[1]
	r.stop(laggard)
	r.stop(restored)
	backup := t.TempDir()
	must(t, os.CopyFS(backup, os.DirFS(restored.dir)))
	r.start(restored)
	r.commit(3)
	floor := leader.State().Memory()
	r.stop(leader)
	r.stop(restored)

	floors[restored.ID], restored.dir = floor, backup
	r.start(restored)
	r.start(laggard)
	short := laggard.State()
	wantError(t, (&network{node: restored.Node}).checkFloor(uint64(short.LastIndex), uint64(short.LastTerm)),
		errBelowFloor)
	if term := restored.State().Term; term < floor.Term {
		t.Errorf("it is in term %d, and may have voted up to %d", term, floor.Term)
	}
	r.start(leader)
	r.converge()
}
