package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	identityFile    = "member.json"
	identityVersion = 1
)

// identity is who a data directory is. Raft runs under an id only after Cluster is saved with it,
// and an id never outlives its Raft state, so no member votes twice in a term.
type identity struct {
	Version int               `json:"version"`
	Member  catalog.MemberID  `json:"member"`
	Cluster catalog.ClusterID `json:"cluster"`
	// Joining is set while a directory that holds a cluster's data has no seat in it.
	Joining bool `json:"joining,omitempty"`
	// Forcing is set while ForceNewCluster is rewriting the directory.
	Forcing bool `json:"forcing,omitempty"`
	// Checksum is the CRC-32C of this object's compact JSON with the checksum at 0.
	Checksum uint32 `json:"checksum"`
}

func raftDir(dataDir string) string { return filepath.Join(dataDir, "raft") }

func (id identity) encode() []byte {
	data, _ := json.Marshal(id) // plain fields
	return data
}

func (id identity) sum() uint32 {
	id.Checksum = 0
	return crc32.Checksum(id.encode(), crc32.MakeTable(crc32.Castagnoli))
}

func (id identity) save(fsys vfs.FS, dataDir string) error {
	id.Version = identityVersion
	id.Checksum = id.sum()
	return vfs.ReplaceFile(fsys, filepath.Join(dataDir, identityFile), append(id.encode(), '\n'))
}

func readIdentity(fsys vfs.FS, dataDir string) (id identity, err error) {
	path := filepath.Join(dataDir, identityFile)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return id, err
	}
	switch err := json.Unmarshal(data, &id); {
	case id.Version > identityVersion:
		return id, fault.New(fault.NewerFormat, "%s has format version %d and this release reads %d; run a later release", path, id.Version, identityVersion)
	case err != nil || id.Checksum != id.sum():
		return id, fault.New(fault.Damaged, "%s is damaged", path)
	}
	return id, nil
}

// loadIdentity returns a directory's identity, making one if the directory is new.
func loadIdentity(env Env, dataDir, name string, store *store.Store) (identity, error) {
	id, err := readIdentity(env.fs(), dataDir)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	// A directory that never had a seat, as after a refused join, is not tied to its name.
	case (missing || err == nil && id.Cluster == "" && id.Member.Name() != name) && store.Applied().Index == 0 && !store.Rebuilding():
		id = identity{Member: env.ids().Member(name)}
		return id, id.save(env.fs(), dataDir)
	case missing || errors.Is(err, fault.Damaged):
		return id, fmt.Errorf("nothing says which cluster the data in %s belongs to: %w; start with an empty directory to rejoin, "+
			"or if no other member is left run \"clusterctl recover --force-new-cluster\"", dataDir, err)
	case err != nil:
		return id, err
	case id.Forcing:
		return id, fault.New(fault.Conflict, "\"clusterctl recover --force-new-cluster\" did not finish on %s; run it again", dataDir)
	case id.Member.Name() != name:
		return id, fault.New(fault.Conflict, "%s belongs to the member %s, not %s; correct the name or the directory", dataDir, id.Member.Name(), name)
	}
	return id, nil
}

func (m *member) setIdentity(id identity) error {
	if err := id.save(m.config.Env.fs(), m.config.DataDir); err != nil {
		return err
	}
	m.identity.Store(&id)
	return nil
}
