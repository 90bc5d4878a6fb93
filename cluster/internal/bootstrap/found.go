package bootstrap

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Founder is an empty data directory that is to be the only member of a restored cluster.
type Founder struct {
	FS      vfs.FS
	IDs     ids.Source
	DataDir string
	Name    string
	// Address stands in Raft's configuration until the member starts and corrects it.
	Address string
}

// CheckEmpty refuses a directory that has anything but what an unfinished restore has left.
func (f Founder) CheckEmpty() error {
	entries, err := f.FS.ReadDir(f.DataDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		return slices.Contains([]string{"lost+found", "LOCK", identityFile + ".tmp"}, entry.Name())
	})
	if id, err := readIdentity(f.FS, f.DataDir); len(entries) == 0 || err == nil && id.Restoring {
		return nil
	}
	return fault.New(fault.Conflict, "%s is not empty, and a restore overwrites nothing; give a new directory", f.DataDir)
}

// Found gives the directory a new identity, and the catalog that build makes for that. No recording may need a file.
// If Found is interrupted, the directory does not start until it has been run again.
func (f Founder) Found(build func(catalog.ClusterID, catalog.MemberID) (*catalog.Catalog, error)) (err error) {
	if err := f.CheckEmpty(); err != nil {
		return err
	}
	id := identity{Member: f.IDs.Member(f.Name), Cluster: f.IDs.Cluster(), Restoring: true}
	if err := f.begin(id); err != nil {
		return err
	}
	stored, err := store.OpenStore(f.DataDir, store.StoreOptions{FS: f.FS})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stored.Close()) }()

	c, err := build(id.Cluster, id.Member)
	if err != nil {
		return err
	}
	if err := stored.Restore(c); err != nil {
		return err
	}
	onlyVoter := raftstate.Server{ID: id.Member, Address: f.Address, Voter: true}
	if err := consensus.Reseed(f.FS, RaftDir(f.DataDir), onlyVoter, c.Index, c.WriteSnapshot); err != nil {
		return err
	}
	ends := ledger.Ends{}
	for r := range c.Recordings.Active() {
		ends[r.ID] = r.Settled()
	}
	if err := ledger.Reset(f.FS, f.DataDir, ends); err != nil {
		return err
	}
	id.Restoring = false
	return id.save(f.FS, f.DataDir)
}

// begin marks the directory, and removes the catalog and the Raft state of an earlier try.
func (f Founder) begin(id identity) error {
	if err := vfs.MakeDir(f.FS, f.DataDir); err != nil {
		return err
	}
	lock, err := f.FS.Lock(filepath.Join(f.DataDir, "LOCK"))
	if err != nil {
		return fmt.Errorf("lock %s: %w", f.DataDir, err)
	}
	defer lock.Close()
	if err := f.CheckEmpty(); err != nil { // again, since another restore may have finished meanwhile
		return err
	}
	return errors.Join(
		f.FS.RemoveAll(filepath.Join(f.DataDir, "FORMAT")), // which says that there is a catalog
		f.FS.RemoveAll(filepath.Join(f.DataDir, "catalog.db")),
		f.FS.RemoveAll(RaftDir(f.DataDir)),
		id.save(f.FS, f.DataDir))
}

func errUnfinishedRestore(dataDir string) error {
	return fault.New(fault.Conflict, "\"clusterctl restore\" did not finish on %s; run it again", dataDir)
}
