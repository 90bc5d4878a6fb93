package cluster

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// formatParameter, in a join's query, is the newest format that the newcomer reads. A member that
// reads only format 1 sends none, and would refuse it in the body.
const formatParameter = "reads"

// keepRaisingFormat raises the cluster's format as soon as every member agrees to a newer one.
func (e *epoch) keepRaisingFormat() {
	for e.store.Applied().Format() < e.config.MaxFormat && wait.Sleep(e.ctx, 250*time.Millisecond) {
		e.tryToRaiseFormat(peerTimeout)
		c := e.store.Applied()
		if c.Format() > catalog.Format1 && slices.ContainsFunc(c.Recordings, c.Running) {
			e.end() // the next epoch's spans have ids that no other history can repeat
		}
	}
}

func (e *epoch) tryToRaiseFormat(patience time.Duration) {
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	servers, agreed := e.raft.Servers(), e.config.MaxFormat
	for _, s := range servers {
		if s.ID == e.id() {
			continue
		}
		// The cluster is not named, since a founder may not have taken its seat yet.
		hello, err := e.greet(ctx, transport.Target{Address: s.Address, Identity: transport.Identity{Member: s.ID}})
		if err != nil {
			return
		}
		agreed = min(agreed, hello.MaxFormat)
	}
	e.changing.Lock()
	defer e.changing.Unlock()
	if agreed <= e.store.Applied().Format() || !slices.Equal(servers, e.raft.Servers()) {
		return
	}
	if err := e.commit(e.ctx, catalog.Mutation{RaiseFormat: agreed, SpanJump: e.config.Env.ids().SpanJump()}); err != nil {
		e.log.Debug().Err(err).Msg("could not raise the cluster's format")
	}
}

// checkReadsFormat refuses a newcomer that would stop at the first catalog entry.
func checkReadsFormat(r *http.Request, c *catalog.Catalog) error {
	reads, _ := strconv.ParseUint(r.URL.Query().Get(formatParameter), 10, 8)
	if format := c.Format(); format > catalog.Format1 && catalog.Format(reads) < format {
		return fault.New(fault.NewerFormat, "the cluster is at format %d, which the newcomer's release cannot read; upgrade it", format)
	}
	return nil
}
