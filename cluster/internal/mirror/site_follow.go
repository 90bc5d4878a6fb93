package mirror

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// Follow makes this cluster the standby of the one at some addresses, or changes its terms. A job does the rest.
func (m *Mirror) Follow(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, request api.StartStandby) error {
	s, err := m.dialAnother(ctx, request.Source)
	if err != nil {
		return err
	}
	defer s.close()
	return m.follow(ctx, e, mutation, s, request.Delay)
}

func (m *Mirror) follow(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, s *source, delay *time.Duration,
) error {
	if err := s.format.CheckCanBeSource(); err != nil {
		return err
	}
	theirs, err := wire.SourceOf(s.client).Standing(ctx)
	if err != nil {
		return fromSource(err)
	}
	c := m.Store.Applied()
	follow := catalog.Follow{
		Source: s.partner(), Theirs: theirs.Standing, Ours: c.Site.Of(m.Self.Cluster()), Delay: api.DefaultStandbyDelay,
		Promoted: theirs.Promoted, Self: m.Self.Cluster(),
	}
	// On a site that is no standby, a delay of zero may only mean that it has never been one.
	hasDelay := c.Site.Role == catalog.SiteStandby || c.Site.Delay > 0
	if hasDelay && follow.Ours.Family == theirs.Family {
		follow.Delay = c.Site.Delay
	}
	if delay != nil {
		follow.Delay = *delay
	}
	if err := c.CheckFollow(follow); err != nil {
		return err
	}
	mutation.Site = &catalog.SiteChange{Follow: &follow}
	return e.Commit(ctx, mutation)
}

// followSuccessor is for a standby whose source takes no more writes. Unless that is because this standby is to take
// over, it moves to the site that the source has given way to.
func (k *standby) followSuccessor(ctx context.Context) error {
	theirs, err := wire.SourceOf(k.source.client).Standing(ctx)
	switch {
	case err != nil:
		return unheard(err)
	case theirs.TakesWrites():
		return errAskAgain
	case theirs.Partner.Cluster == k.mirror.Self.Cluster() && theirs.Role == catalog.SiteFenced:
		return nil
	case theirs.Partner.Cluster == k.mirror.Self.Cluster():
		return fault.New(fault.Conflict, "the source is this cluster's standby; promote one of the two by force")
	}
	successor, err := k.mirror.dialPartner(ctx, theirs.Partner)
	if err != nil {
		return markUnheard(err)
	}
	defer successor.close()
	if err := k.mirror.follow(ctx, k.epoch, catalog.Mutation{}, successor, nil); err != nil {
		return err
	}
	return errJobOver // another job goes on
}

// asPartner says how other sites reach this one.
func (m *Mirror) asPartner() catalog.Partner {
	var addresses []string
	for _, member := range m.Raft.Servers() {
		addresses = append(addresses, member.Address)
	}
	return catalog.Partner{Cluster: m.Self.Cluster(), Addresses: withAddresses(nil, addresses)}
}

// withAddresses returns a list with those others that are new, that another cluster can use, and that fit.
func withAddresses(known, others []string) []string {
	known = slices.Clone(known)
	for _, address := range others {
		usable := !isSocket(address) && !tooLong(address)
		if usable && !slices.Contains(known, address) && len(known) < maxSourceAddresses {
			known = append(known, address)
		}
	}
	return known
}

// CheckPartner refuses a description of another site that could not be stored or dialled.
func CheckPartner(p catalog.Partner) error {
	const longestID = 64
	allUsable := len(withAddresses(nil, p.Addresses)) == len(p.Addresses)
	if p.Cluster == "" || len(p.Cluster) > longestID || len(p.Addresses) == 0 || !allUsable {
		return fault.New(fault.Invalid,
			"a site needs its cluster's id, and 1 to %d different addresses as HOST:PORT; its members must listen on TCP",
			maxSourceAddresses)
	}
	return nil
}
