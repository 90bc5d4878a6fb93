package cluster

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// ForceNewCluster turns the data directory of a stopped member into a new cluster of one, for when
// a majority is lost for good. The former members can no longer reach it. Each recording keeps what
// this member holds, with a possible loss noted after that, and is returned as it then is.
//
// It uses config's DataDir, and its Name if the directory has lost its own. If it is interrupted,
// run it again.
func ForceNewCluster(config Config) (kept []model.Recording, err error) {
	dir, fsys := config.DataDir, config.Env.fs()
	if _, err := fsys.Stat(filepath.Join(dir, "FORMAT")); errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.NotFound, "%q is not a member's data directory; give the survivor's with --data", dir)
	}
	store, err := store.OpenStore(dir, store.StoreOptions{FS: fsys})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	old, err := readIdentity(fsys, dir)
	if err != nil && (config.Name == "" || errors.Is(err, fault.NewerFormat)) {
		return nil, errors.Join(err, errors.New("give the member's name with --name"))
	}
	if err != nil {
		old = identity{Member: config.Env.ids().Member(config.Name)}
	}

	id := identity{Member: config.Env.ids().Member(old.Member.Name()), Cluster: config.Env.ids().Cluster(), Forcing: true}
	ends, err := syncedEnds(store)
	if err != nil {
		return nil, err
	}
	if err := id.save(fsys, dir); err != nil {
		return nil, err
	}
	if err := giveUpTheRest(store, id.Member, ends, clock.New(config.Env.WallClock).Now()); err != nil {
		return nil, err
	}
	c := store.Applied()
	// The member corrects its address when it starts.
	self := raftstate.Server{ID: id.Member, Address: config.Listen, Voter: true}
	self.Address = cmp.Or(self.Address, DefaultConfig().Listen)
	if err := setRaftAside(fsys, dir); err != nil {
		return nil, err
	}
	if err := errors.Join(consensus.Reseed(fsys, raftDir(dir), self, c.Index, c.Encode()), ledger.Reset(fsys, dir, ends)); err != nil {
		return nil, err
	}
	kept = []model.Recording{}
	for _, r := range c.Recordings {
		kept = append(kept, describeCatalog(r))
	}
	id.Forcing = false
	return kept, id.save(fsys, dir)
}

// unconcerned is the witness of a recovery whose losses are accepted beforehand.
type unconcerned struct{}

func (unconcerned) Lost(batch.Position) error                   { return nil }
func (unconcerned) Torn(batch.Position, store.Tear) error       { return nil }
func (unconcerned) Disowned(batch.Position, batch.SpanID) error { return nil }

func syncedEnds(store *store.Store) (ledger.Ends, error) {
	ends := ledger.Ends{}
	for _, r := range store.Applied().Recordings {
		// Unbounded, so that any unreadable tail is set aside rather than dropped.
		log, err := store.OpenLog(r, catalog.Unbounded, unconcerned{})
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

func giveUpTheRest(store *store.Store, self catalog.MemberID, ends ledger.Ends, now batch.Time) error {
	c := store.Applied().Forced(now)
	if err := store.Restore(c); err != nil {
		return err
	}
	epoch := c.Index + 1
	mutations := []catalog.Mutation{{OpenEpoch: &catalog.OpenEpoch{Leader: self, Voters: []catalog.MemberID{self}}}}
	var starts []catalog.StartSpan
	for _, r := range c.Recordings {
		if !r.Stopped {
			starts = append(starts, catalog.StartSpan{Recording: r.ID, First: ends[r.ID], After: r.LastSpan().ID, AcceptLoss: true})
		} else if ends[r.ID] < r.Stop {
			mutations = append(mutations, catalog.Mutation{Recording: r.ID, Truncate: &catalog.Truncate{At: ends[r.ID], Lost: true}})
		}
	}
	if starts != nil {
		mutations = append(mutations, catalog.Mutation{StartSpans: starts})
	}
	for i, mutation := range mutations {
		mutation.Epoch, mutation.Time = epoch, now
		if _, err := store.Apply(epoch+catalog.Index(i), mutation); err != nil {
			return err
		}
	}
	return nil
}
