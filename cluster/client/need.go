package client

import (
	"context"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// need says which sites will do for a call. It travels in the context, so that it holds for all of the call's steps.
type need struct {
	least duty
	// tied, if set, keeps the steps to the site of the first.
	tied *atomic.Pointer[stay]
}

type needKey struct{}

func needOf(ctx context.Context) need {
	if n, given := ctx.Value(needKey{}).(need); given {
		return n
	}
	return need{least: standIn}
}

// PrimaryOnly returns a context under which a client that lists several sites waits for the primary, where it would
// otherwise read from a standby. It holds for a call, and for the opening of a reader.
func PrimaryOnly(ctx context.Context) context.Context {
	n := needOf(ctx)
	n.least = inCharge
	return context.WithValue(ctx, needKey{}, n)
}

// forChange is for a call that changes the history which the sites share, unless it is known to be about one cluster.
func forChange(ctx context.Context) context.Context {
	if needOf(ctx).tied != nil {
		return ctx
	}
	return PrimaryOnly(ctx)
}

// atOneSite is for a call that is about one cluster. A retry must not remove another site's member, say.
func atOneSite(ctx context.Context, least duty) context.Context {
	return context.WithValue(ctx, needKey{}, need{least: least, tied: new(atomic.Pointer[stay])})
}

// anyRole is for a call about the role itself of the site in use.
func anyRole(ctx context.Context) context.Context { return atOneSite(ctx, outOfUse) }

// checkNeed refuses a site that will not do for a call. The refusal is transient if waiting may help.
func (d *directory) checkNeed(ctx context.Context, s *stay) error {
	n := needOf(ctx)
	if s.duty < n.least {
		return d.explain(s)
	}
	if n.tied == nil {
		return nil
	}
	n.tied.CompareAndSwap(nil, s)
	if began := n.tied.Load(); began.cluster != s.cluster {
		return fault.New(fault.Conflict, "this request is about cluster %s, and the client has since moved to "+
			"cluster %s; list only the site that it is meant for", began.cluster, s.cluster)
	}
	return nil
}
