// Package space knows how much disk a member has left, and keeps some of it aside.
package space

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// headroom is how far a database can grow on a disk with no free block.
const headroom = 1 << 20

// KeepHeadroom keeps blocks allocated past the end of each file, until ctx ends. It is for the catalog and the
// Raft log: the reserve binds only this member, and when another program takes the last byte, a purge must
// still commit.
func KeepHeadroom(ctx context.Context, fsys vfs.FS, paths ...string) {
	covered := map[string]int64{} // each file's size when blocks were last allocated for it
	for {
		for _, path := range paths {
			info, err := fsys.Stat(path)
			// Allocating dirties the inode, which the next commit would have to sync, so only growth leads to it.
			if err != nil || info.Size() == covered[path] {
				continue
			}
			if err := fsys.Allocate(path, info.Size()+headroom); err == nil {
				covered[path] = info.Size()
			}
		}
		if !wait.Tick(ctx, time.Second) {
			return
		}
	}
}
