package bootstrap

import (
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus"
)

// CheckStopped reads a stopped member's identity and Raft state, and fails if a start would find them
// damaged. It writes nothing.
func CheckStopped(fsys vfs.FS, dataDir string) error {
	id, err := readIdentity(fsys, dataDir)
	if err != nil {
		return err
	}
	if id.Cluster == "" || id.Joining {
		return nil // it has no seat, and makes fresh Raft state when it gets one
	}
	_, err = consensus.Inspect(fsys, RaftDir(dataDir))
	return blameRaft(err)
}
