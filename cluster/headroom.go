package cluster

import (
	"path/filepath"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// headroom is how far the catalog and the Raft log can grow on a disk with no free block.
const headroom = 1 << 20

// keepHeadroom keeps blocks allocated ahead of those two databases. The reserve binds only this member,
// and when another program takes the last byte, a purge must still commit.
func (m *member) keepHeadroom() {
	fsys := m.config.Env.fs()
	// Allocating dirties the inode, which the next commit would have to sync, so only growth leads to it.
	covered := map[string]int64{filepath.Join(m.config.DataDir, "catalog.db"): 0, filepath.Join(raftDir(m.config.DataDir), "raft.db"): 0}
	for ok := true; ok; ok = wait.Sleep(m.ctx, time.Second) {
		for path, size := range covered {
			if info, err := fsys.Stat(path); err == nil && info.Size() != size && fsys.Allocate(path, info.Size()+headroom) == nil {
				covered[path] = info.Size()
			}
		}
	}
}
