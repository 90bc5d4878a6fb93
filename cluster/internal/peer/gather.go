package peer

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Gathered is what the members have said of themselves.
type Gathered struct {
	Reports rules.Reports
	// Took is how long each report took to come.
	Took map[catalog.MemberID]time.Duration
	// Refusals is what the members say that run but cannot report yet.
	Refusals map[catalog.MemberID]error
	// Disowned means that a member has refused this one's certificate as that of a removed member.
	Disowned bool
}

// GatherReports asks the members how they are. If settle is not 0, each first gives itself a moment to
// reach that catalog entry. It fails only if it could not wait for their answers.
func (c *Calls) GatherReports(ctx context.Context, members raftstate.Servers, settle catalog.Index) (Gathered, error) {
	found := Gathered{
		Reports:  rules.Reports{},
		Took:     map[catalog.MemberID]time.Duration{},
		Refusals: map[catalog.MemberID]error{},
	}
	for reply := range c.Report.Poll(ctx, members, Timeout, api.AskReport{Settle: settle}) {
		switch {
		case reply.Err == nil:
			found.Reports[reply.From.ID] = reply.Out
			found.Took[reply.From.ID] = reply.Took
		case errors.Is(reply.Err, fault.Unavailable):
			found.Refusals[reply.From.ID] = reply.Err
		case errors.Is(reply.Err, fault.NotFound):
			found.Disowned = true
		}
	}
	return found, c.self.CutShort(ctx)
}

// GatherDetached asks the members which detached segments they have, once their files reflect a
// catalog. It asks nobody if that catalog knows of none.
func (c *Calls) GatherDetached(
	ctx context.Context, members raftstate.Servers, asOf *catalog.Catalog,
) rules.DetachedFiles {
	files := rules.DetachedFiles{}
	if len(rules.WithDetached(asOf)) == 0 {
		return files
	}
	for reply := range c.Detached.Poll(ctx, members, Timeout, api.AsOf{Index: asOf.Index}) {
		if reply.Err == nil {
			files[reply.From.ID] = reply.Out
		}
	}
	return files
}
