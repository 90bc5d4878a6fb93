package trial

// This file has the trial on two sites.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// site is one of the two clusters.
type site struct {
	name      string
	first     int // the index of its first member
	addresses []string
	client    *client.Client // which lists only this site
}

func (t *trial) sitePhases() []phase {
	return []phase{
		{"calm", func() error { return nil }},
		{"switched", t.switchSites},
		{"switched back", func() error { return errors.Join(t.rollDay(), t.switchSites()) }},
		{"site lost", t.loseSite},
		{"site back", t.bringSiteBack},
		{"switched again", t.switchSites},
	}
}

// startStandby starts a second cluster, and has the trial's client list both.
func (t *trial) startStandby(options client.Options) (err error) {
	t.primary = &site{name: "A", addresses: slices.Clone(t.addresses), client: t.client}
	t.standby = &site{name: "B", first: len(t.members)}
	t.client = nil
	if t.standby.addresses, err = t.startMembers(); err != nil {
		return err
	}
	if t.standby.client, err = client.New(t.standby.addresses, options); err != nil {
		return err
	}
	if _, err := t.awaitHealthyAt(t.standby.client, ""); err != nil {
		return err
	}
	if _, err := t.makeStandby(); err != nil {
		return err
	}
	t.client, err = client.New(t.addresses, options)
	return err
}

func (t *trial) makeStandby() (client.Site, error) {
	if _, err := t.standby.client.StartStandby(t.ctx, client.StandbyOptions{Source: t.primary.addresses}); err != nil {
		return client.Site{}, err
	}
	return t.awaitStandby("to be live", isLive)
}

func isLive(s client.Site) bool { return s.State == client.StandbyLive }

func (t *trial) awaitStandby(what string, met func(client.Site) bool) (s client.Site, err error) {
	err = t.await("site "+t.standby.name+" "+what, func() bool {
		s, err = t.standby.client.Site(t.ctx)
		return err == nil && met(s)
	}, 0)
	return s, err
}

// awaitTrading waits until the primary has more trades, and the drop copy has committed some of those.
func (t *trial) awaitTrading() error {
	before, err := t.primary.client.Describe(t.ctx, t.trades)
	if err != nil {
		return err
	}
	return t.await("trades at site "+t.primary.name, func() bool {
		consumers, err := t.primary.client.Consumers(t.ctx, "")
		return err == nil && len(consumers) == 1 && consumers[0].Position > before.End
	}, 0)
}

func (t *trial) switchSites() error {
	if _, err := t.standby.client.Promote(t.ctx); err != nil {
		return err
	}
	t.primary, t.standby = t.standby, t.primary
	t.sayf("switched to site %s, as planned", t.primary.name)
	if _, err := t.awaitStandby("to be live", isLive); err != nil {
		return err
	}
	return t.awaitTrading()
}

func (t *trial) killSite(s *site) {
	members := t.members[s.first:][:siteSize]
	for _, member := range members {
		member.freeze() // or the last to die would see the others go
	}
	for _, member := range members {
		member.kill()
	}
}

func (t *trial) restartSite(s *site) (err error) {
	for i := s.first; i < s.first+siteSize && err == nil; i++ {
		t.members[i], err = t.members[i].again()
	}
	return err
}

// loseSite takes the standby away for a moment first, so that there is certain to be a loss.
func (t *trial) loseSite() error {
	for _, p := range slices.Concat(t.gateways, t.engines, []*process{t.dropCopy}) {
		if p.said(market.Lost) {
			return fmt.Errorf("%s reports a loss in a planned switch: %+v", p.name, p.last(market.Lost))
		}
	}
	t.killSite(t.standby)
	if err := t.awaitTrading(); err != nil {
		return err
	}
	t.killSite(t.primary)
	t.sayf("killed site %s, whose standby had fallen behind", t.primary.name)
	if err := t.restartSite(t.standby); err != nil {
		return err
	}
	promotion, err := t.standby.client.ForcePromote(t.ctx)
	if err != nil {
		return err
	}
	t.primary, t.standby = t.standby, t.primary
	t.loss = &loss{}
	for _, end := range promotion.Ends {
		switch end.Channel {
		case marketName.OrdersChannel().Text:
			t.orders, t.loss.orders.end = end.Recording, max(t.loss.orders.end, end.End)
		case marketName.TradesChannel().Text:
			t.trades, t.loss.trades.end = end.Recording, max(t.loss.trades.end, end.End)
		}
	}
	t.sayf("forced site %s to take over; it ends at order %s and trade %s",
		t.primary.name, commas(t.loss.orders.end), commas(t.loss.trades.end))
	return t.awaitTrading()
}

// bringSiteBack reads what only the old site has, before that sets it aside.
func (t *trial) bringSiteBack() (err error) {
	if err := t.restartSite(t.standby); err != nil {
		return err
	}
	isFenced := func(s client.Site) bool { return s.Role == client.SiteFenced }
	if _, err := t.awaitStandby("to hear that it has been replaced", isFenced); err != nil {
		return err
	}
	if t.loss.orders.old, err = t.fingerprint(t.standby.client, marketName.OrdersChannel()); err != nil {
		return err
	}
	if t.loss.trades.old, err = t.fingerprint(t.standby.client, marketName.TradesChannel()); err != nil {
		return err
	}
	rejoined, err := t.makeStandby()
	if err != nil {
		return err
	}
	for _, aside := range rejoined.SetAside {
		switch aside.Channel {
		case marketName.OrdersChannel().Text:
			t.loss.orders.setAside += uint64(aside.End - aside.First)
		case marketName.TradesChannel().Text:
			t.loss.trades.setAside += uint64(aside.End - aside.First)
		}
	}
	t.sayf("site %s is back as the standby, and has set aside %s orders and %s trades",
		t.standby.name, commas(t.loss.orders.setAside), commas(t.loss.trades.setAside))
	return nil
}
