package bootstrap

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Survivor is the data directory of a stopped member whose cluster has lost its majority for good.
type Survivor struct {
	FS      vfs.FS
	IDs     ids.Source
	DataDir string
	// Name is needed only if the directory has lost its own.
	Name string
	// Address stands in Raft's configuration until the member starts and corrects it.
	Address string
	Now     batch.Time
	// Approve, if set, may refuse before anything is given up. It gets the former cluster's id, which is empty if the
	// directory has lost it, the catalog, and where each recording ends here.
	Approve func(catalog.ClusterID, *catalog.Catalog, ledger.Ends) error
}

// Force turns the directory into a new cluster of one, which the former members cannot reach. Each
// recording keeps what the directory holds, with a possible loss noted after that, and is returned as
// it then is. If Force is interrupted, the directory does not start until it has been run again.
func (s Survivor) Force() (kept []model.Recording, err error) {
	if _, err := s.FS.Stat(filepath.Join(s.DataDir, "FORMAT")); errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.NotFound,
			"%q is not a member's data directory; give the survivor's with --data", s.DataDir)
	}
	stored, err := store.OpenStore(s.DataDir, store.StoreOptions{FS: s.FS})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stored.Close()) }()

	old, err := s.formerIdentity()
	if err != nil {
		return nil, err
	}
	ends, err := syncedEnds(stored)
	if err != nil {
		return nil, err
	}
	if begunBefore := old.Forcing; s.Approve != nil && !begunBefore {
		if err := s.Approve(old.Cluster, stored.Applied(), ends); err != nil {
			return nil, err
		}
	}
	id := identity{Member: s.IDs.Member(old.Member.Name()), Cluster: s.IDs.Cluster(), Forcing: true}
	if err := id.save(s.FS, s.DataDir); err != nil {
		return nil, err
	}
	if err := s.giveUpTheRest(stored, id.Member, ends); err != nil {
		return nil, err
	}
	c := stored.Applied()
	if err := s.reseed(c, id.Member, ends); err != nil {
		return nil, err
	}

	kept = []model.Recording{}
	for r := range c.Recordings.All() {
		kept = append(kept, rules.Describe(r))
	}
	id.Forcing = false
	return kept, id.save(s.FS, s.DataDir)
}

// formerIdentity has only a name, if the directory has lost the rest.
func (s Survivor) formerIdentity() (identity, error) {
	old, err := readIdentity(s.FS, s.DataDir)
	switch {
	case old.Restoring:
		return identity{}, errUnfinishedRestore(s.DataDir)
	case err == nil:
		return old, nil
	case s.Name == "" || errors.Is(err, fault.NewerFormat):
		return identity{}, errors.Join(err, errors.New("give the member's name with --name"))
	}
	return identity{Member: s.IDs.Member(s.Name)}, nil
}

func (s Survivor) reseed(c *catalog.Catalog, self catalog.MemberID, ends ledger.Ends) error {
	if err := setRaftAside(s.FS, s.DataDir); err != nil {
		return err
	}
	onlyVoter := raftstate.Server{ID: self, Address: s.Address, Voter: true}
	if err := consensus.Reseed(s.FS, RaftDir(s.DataDir), onlyVoter, c.Index, c.WriteSnapshot); err != nil {
		return err
	}
	return ledger.Reset(s.FS, s.DataDir, ends)
}

// unconcerned is the witness of a recovery whose losses are accepted beforehand.
type unconcerned struct{}

func (unconcerned) Lost(batch.Position) error                   { return nil }
func (unconcerned) Torn(batch.Position, store.Tear) error       { return nil }
func (unconcerned) Disowned(batch.Position, batch.SpanID) error { return nil }

// syncedEnds recovers and syncs every log, and returns where each ends.
func syncedEnds(stored *store.Store) (ledger.Ends, error) {
	ends := ledger.Ends{}
	for r := range stored.Applied().Recordings.All() {
		// Taking everything as acknowledged has an unreadable tail set aside rather than dropped.
		log, err := stored.OpenLog(r, catalog.Unbounded, unconcerned{})
		if err != nil {
			return nil, err
		}
		ends[r.ID] = log.End()
		if err := errors.Join(log.Checkpoint(), log.Close()); err != nil {
			return nil, err
		}
	}
	return ends, nil
}

// giveUpTheRest opens an epoch with one voter, and notes a possible loss at the end of what it holds.
func (s Survivor) giveUpTheRest(stored *store.Store, self catalog.MemberID, ends ledger.Ends) error {
	c := stored.Applied().Forced(s.Now)
	if err := stored.Restore(c); err != nil {
		return err
	}
	mutations := []catalog.Mutation{{OpenEpoch: &catalog.OpenEpoch{Leader: self, Voters: []catalog.MemberID{self}}}}
	var starts []catalog.StartSpan
	for r := range c.Recordings.All() {
		switch {
		case !r.Stopped:
			start := catalog.StartSpan{Recording: r.ID, First: ends[r.ID], After: r.LastSpan().ID, AcceptLoss: true}
			starts = append(starts, start)
		case ends[r.ID] < r.Stop:
			cut := &catalog.Truncate{At: ends[r.ID], Lost: true}
			mutations = append(mutations, catalog.Mutation{Recording: r.ID, Truncate: cut})
		}
	}
	if starts != nil {
		mutations = append(mutations, catalog.Mutation{StartSpans: starts})
	}

	opening := c.Index + 1
	for i, mutation := range mutations {
		mutation.Epoch = opening
		mutation.Time = s.Now
		if _, err := stored.Apply(opening+catalog.Index(i), mutation); err != nil {
			return err
		}
	}
	return nil
}
