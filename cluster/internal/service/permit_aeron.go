package service

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

// An Aeron subscription goes with the channel that its recordings get, and with the recording that it extends.

func onSubscription(s catalog.Subscription) target { return onEither(s.Extends, s.Name, nil) }

func (c Caller) seesSubscription(in *catalog.Catalog, s catalog.Subscription) bool {
	return onSubscription(s).roleOf(c.Caller, in) >= access.Read
}

func (c Caller) subscriptionsIn(in *catalog.Catalog) []catalog.Subscription {
	seen := []catalog.Subscription{}
	for _, s := range in.Subscriptions {
		if c.seesSubscription(in, s) {
			seen = append(seen, s)
		}
	}
	return seen
}

func maySubscribe(caller Caller, c *catalog.Catalog, wanted catalog.Subscription) error {
	if wanted.Extends != 0 {
		if err := onRecording(wanted.Extends).judge(caller, c, access.Write); err != nil {
			return err
		}
	}
	if err := onNewChannel(wanted.Name).judge(caller, c, access.Write); err != nil {
		return err
	}
	// An address has room for one subscription. The catalog's refusal would say whose that is.
	for _, other := range c.Subscriptions {
		if other.Key == wanted.Key && !caller.seesSubscription(c, other) {
			return fault.New(fault.Forbidden,
				"this credential cannot record that address and stream; publish on another port or stream")
		}
	}
	return nil
}

// mayUnsubscribe also asks about the recordings that would stop, since one may have been renamed.
func mayUnsubscribe(caller Caller, c *catalog.Catalog, which catalog.Unsubscribe) error {
	for _, s := range caller.subscriptionsIn(c) {
		if s.ID != which.ID && s.Key != which.Key {
			continue
		}
		for r := range c.Recordings.Received(s.ID) {
			if caller.RoleOn(c, r.Channel) < access.Write {
				return fault.New(fault.Forbidden,
					"this credential cannot stop all that subscription %d records; use another credential", s.ID)
			}
		}
		return onSubscription(s).judge(caller, c, access.Write)
	}
	if which.Key != "" {
		return catalog.ErrNotSubscribed()
	}
	return catalog.ErrNoSubscription(which.ID)
}
