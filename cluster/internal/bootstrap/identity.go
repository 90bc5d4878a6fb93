package bootstrap

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/transport"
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
	// Forcing is set while Force is rewriting the directory.
	Forcing bool `json:"forcing,omitempty"`
	// Restoring is set while Found is filling the directory.
	Restoring bool `json:"restoring,omitempty"`
	// Checksum is the CRC-32C of this object's compact JSON with the checksum at 0.
	Checksum uint32 `json:"checksum"`
}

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

func readIdentity(fsys vfs.FS, dataDir string) (identity, error) {
	path := filepath.Join(dataDir, identityFile)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return identity{}, err
	}
	var id identity
	err = json.Unmarshal(data, &id)
	switch {
	case id.Version > identityVersion:
		return identity{}, fault.New(fault.NewerFormat,
			"%s has format version %d and this release reads %d; run a later release",
			path, id.Version, identityVersion)
	case err != nil || id.Checksum != id.sum():
		return identity{}, fault.New(fault.Damaged, "%s is damaged", path)
	}
	return id, nil
}

// LoadIdentity tells Self who the directory is, and makes an identity if the directory is new.
func (s *Seat) LoadIdentity() error {
	name := s.Self.Name
	id, err := readIdentity(s.FS, s.DataDir)
	missing := errors.Is(err, fs.ErrNotExist)
	// A directory that never had a seat, as after a refused join, is not tied to its name.
	renamed := err == nil && id.Cluster == "" && id.Member.Name() != name
	empty := s.Store.Applied().Index == 0 && !s.Store.Rebuilding()

	switch {
	case empty && (missing || renamed):
		return s.saveIdentity(identity{Member: s.IDs.Member(name)})
	case missing || errors.Is(err, fault.Damaged):
		return fmt.Errorf("nothing says which cluster the data in %s belongs to: %w; start with an empty directory "+
			"to rejoin, or if no other member is left run \"clusterctl recover --force-new-cluster\"", s.DataDir, err)
	case err != nil:
		return err
	case id.Restoring:
		return errUnfinishedRestore(s.DataDir)
	case id.Forcing:
		return fault.New(fault.Conflict,
			"\"clusterctl recover --force-new-cluster\" did not finish on %s; run it again", s.DataDir)
	case id.Member.Name() != name:
		return fault.New(fault.Conflict, "%s belongs to the member %s, not %s; correct the name or the directory",
			s.DataDir, id.Member.Name(), name)
	}
	s.adopt(id)
	return nil
}

func (s *Seat) saveIdentity(id identity) error {
	if err := id.save(s.FS, s.DataDir); err != nil {
		return err
	}
	s.adopt(id)
	return nil
}

func (s *Seat) adopt(id identity) {
	s.joining.Store(id.Joining)
	s.Self.SetIdentity(transport.Identity{Cluster: id.Cluster, Member: id.Member})
}
