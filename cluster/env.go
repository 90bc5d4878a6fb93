package cluster

import (
	"io"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/transport"
)

// Env is the machine that a member runs on. A field that is left nil means the real one, so only a
// test or a drill sets any. Timers are not here, since testing/synctest fakes those. The Unix socket and the
// files of credentials are always the real machine's.
type Env struct {
	// Network carries every connection to and from the member. If a listener's Accept fails, the
	// member stops at once, without handing over or syncing.
	Network transport.Network
	// Datagrams binds the sockets of the Aeron door.
	Datagrams udp.Binder
	// FS holds the data directory and the run directory, and gives the boot and mount ids.
	FS vfs.FS
	// WallClock returns what the machine's clock shows at a moment that time.Now has returned.
	WallClock func(now time.Time) time.Time
	// Random is the source of ids and tags. It must be safe for concurrent use, and never fail.
	Random io.Reader
	// Bucket is the cold store, in place of the one that Config.ColdStore names.
	Bucket bucket.Bucket
}

func (e Env) network() transport.Network {
	if e.Network == nil {
		return transport.OS()
	}
	return e.Network
}

func (e Env) fs() vfs.FS {
	if e.FS == nil {
		return vfs.OS()
	}
	return e.FS
}

func (e Env) ids() ids.Source { return ids.Source{Random: e.Random} }
