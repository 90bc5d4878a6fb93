package catalog

import (
	"fmt"
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// maxSubscribedText bounds the subscriptions' channels together, since every change writes the catalog's head anew.
const maxSubscribedText = 1 << 20

// maxSilent bounds the publishers that a subscription remembers, for the same reason.
const maxSilent = 64

// Subscription asks that each publisher on an Aeron channel and stream be recorded. It outlives the control
// session that asked, and the member that receives.
type Subscription struct {
	ID SubscriptionID `json:"id"`
	// Channel is as the client gave it, and Stripped is that without what concerns only a publisher.
	Channel  string   `json:"channel"`
	Stripped string   `json:"stripped"`
	Stream   StreamID `json:"stream"`
	// Key is what no two subscriptions share.
	Key string `json:"key"`
	// Name is the channel's name that its recordings get.
	Name string `json:"name"`
	// Control is the publisher's control address, as it was resolved and checked when the client asked.
	Control string `json:"control,omitempty"`
	// Fragile says why the channel cannot survive a failover, if it cannot.
	Fragile string `json:"fragile,omitempty"`
	// Extends is the recording that a publisher continues. If it is zero, each gets a new one.
	Extends RecordingID `json:"extends,omitempty"`
	// AutoStop ends the subscription when one of its recordings stops.
	AutoStop bool `json:"auto_stop,omitempty"`
	// Closing is set once a user has stopped one of its recordings. It then takes no new publisher, or the
	// stopped one would be back at once, and it ends with its last recording.
	Closing bool  `json:"closing,omitempty"`
	Asker   Asker `json:"asker,omitzero"`
	// Silent has the last publishers whose recordings stopped because they fell silent, oldest first.
	Silent []SilentPublisher `json:"silent,omitempty"`
}

// SilentPublisher may have died, or may only be cut off and come back.
type SilentPublisher struct {
	Session  SessionID    `json:"session"`
	Geometry Geometry     `json:"geometry"`
	Stop     BytePosition `json:"stop"`
}

// rememberSilent is for a recording that has just stopped.
func (s *Subscription) rememberSilent(r *Recording) {
	stop, known := r.AeronStop()
	if !known {
		return
	}
	kept := s.Silent[max(0, len(s.Silent)+1-maxSilent):]
	s.Silent = append(slices.Clip(kept), SilentPublisher{r.Aeron.Session, r.Aeron.Geometry, stop})
}

// forgetSilent returns what was remembered of a session.
func (s *Subscription) forgetSilent(session SessionID) (SilentPublisher, bool) {
	at := slices.IndexFunc(s.Silent, func(p SilentPublisher) bool { return p.Session == session })
	if at < 0 {
		return SilentPublisher{}, false
	}
	before := s.Silent[at]
	s.Silent = slices.Concat(s.Silent[:at], s.Silent[at+1:])
	return before, true
}

// IsDynamic reports whether the receiver goes to the publisher, so that the leader can be the one.
func (s Subscription) IsDynamic() bool { return s.Control != "" }

func (s Subscription) title() string {
	return fmt.Sprintf("subscription %d, for %q on stream %d", s.ID, s.Name, s.Stream)
}

// Subscribe adds a subscription.
type Subscribe struct {
	Subscription
	// MaxActive is the proposer's limit on active recordings, which also bounds the subscriptions.
	MaxActive int `json:"max_active,omitempty"`
}

// Unsubscribe ends the subscription with that ID, or else that Key, and has the leader stop its recordings.
// Its outcome's Count is the id.
type Unsubscribe struct {
	ID  SubscriptionID `json:"id,omitempty"`
	Key string         `json:"key,omitempty"`
}

// Report is an error that comes after a subscription's request was answered.
type Report struct {
	Subscription SubscriptionID `json:"subscription"`
	Code         AeronCode      `json:"code,omitempty"`
	Text         string         `json:"text"`
	// Refused means that a publisher was turned away, which ends an extension that has AutoStop.
	Refused bool `json:"refused,omitempty"`
}

// Subscription returns the subscription with that id, if it has not ended.
func (c *Catalog) Subscription(id SubscriptionID) (Subscription, bool) {
	return c.subscriptionWhere(func(s Subscription) bool { return s.ID == id })
}

func (c *Catalog) subscriptionWhere(matches func(Subscription) bool) (Subscription, bool) {
	at := slices.IndexFunc(c.Subscriptions, matches)
	if at < 0 {
		return Subscription{}, false
	}
	return c.Subscriptions[at], true
}

// Received yields the active recordings of a subscription.
func (s *Recordings) Received(id SubscriptionID) iter.Seq[*Recording] {
	return s.find(term{kind: bySubscription, number: uint64(id)}, oldestFirst)
}

// Receiving returns the active recording of one of a subscription's publishers, or nil.
func (c *Catalog) Receiving(id SubscriptionID, session SessionID) *Recording {
	for r := range c.Recordings.Received(id) {
		if r.Aeron.Session == session {
			return r
		}
	}
	return nil
}

func (c *Catalog) subscribe(s Subscribe) error {
	name := s.Name
	if s.Extends != 0 {
		r, err := c.AeronRecording(s.Extends)
		if err != nil {
			return err
		}
		if err := r.CheckExtensible(s.Stream); err != nil {
			return err
		}
		name = r.Channel
	}
	if other, taken := c.subscriptionWhere(func(other Subscription) bool { return other.Key == s.Key }); taken {
		return fault.New(fault.Conflict, "subscription %d already records %q, stream %d; stop it first",
			other.ID, other.Stripped, other.Stream).Because(ReasonSubscribed)
	}
	if active := c.Active(name, s.Stream); active != nil && !active.TakesFrames() {
		return errNameTaken(active)
	}
	if err := c.checkRoomForSubscription(s); err != nil {
		return err
	}
	added := s.Subscription
	added.ID = SubscriptionID(c.Index)
	c.Subscriptions = append(slices.Clip(c.Subscriptions), added)
	c.announceOfSubscription(EventSubscribed, added, added.title())
	return nil
}

func errNameTaken(native *Recording) error {
	return fault.New(fault.Conflict,
		"the name %q, stream %d, belongs to the active recording %d, which is a native one; "+
			"stop that, or give the channel another alias", native.Channel, native.Stream, native.ID)
}

func (c *Catalog) checkRoomForSubscription(s Subscribe) error {
	text := len(s.Channel)
	for _, other := range c.Subscriptions {
		text += len(other.Channel)
	}
	switch {
	case s.MaxActive > 0 && len(c.Subscriptions) >= s.MaxActive:
		return fault.New(fault.Limit,
			"there are %d recording subscriptions, which is the limit; stop one or raise max_recordings",
			len(c.Subscriptions))
	case text > maxSubscribedText:
		return fault.New(fault.Limit,
			"the channels of the recording subscriptions would be over 1MiB together; stop some, or shorten them")
	}
	return c.checkRoomForActive(s.MaxActive)
}

func (c *Catalog) unsubscribe(u Unsubscribe) error {
	s, found := c.subscriptionWhere(func(s Subscription) bool { return s.ID == u.ID || s.Key == u.Key })
	switch {
	case !found && u.Key != "":
		return ErrNotSubscribed()
	case !found:
		return ErrNoSubscription(u.ID)
	}
	c.counted = int64(s.ID)
	c.endSubscription(s)
	return nil
}

// endSubscription marks the recordings in the same entry, so that none stays active if a member dies meanwhile.
func (c *Catalog) endSubscription(s Subscription) {
	c.Subscriptions = without(c.Subscriptions, func(other Subscription) bool { return other.ID == s.ID })
	for shared := range c.Recordings.Received(s.ID) {
		if r, _ := c.edit(shared.ID); !r.Stopped && r.Aeron.Ending == nil {
			r.Aeron.Ending = &Ending{}
		}
	}
	c.announceOfSubscription(EventUnsubscribed, s, s.title())
}

func (c *Catalog) replaceSubscription(s Subscription) {
	c.Subscriptions = slices.Clone(c.Subscriptions)
	at := slices.IndexFunc(c.Subscriptions, func(other Subscription) bool { return other.ID == s.ID })
	c.Subscriptions[at] = s
}

// closeSubscription is for one that a recording has left. It ends at once unless it receives another.
func (c *Catalog) closeSubscription(s Subscription, left RecordingID) {
	for other := range c.Recordings.Received(s.ID) {
		if other.ID != left {
			s.Closing = true
			c.replaceSubscription(s)
			return
		}
	}
	c.endSubscription(s)
}

func (c *Catalog) report(report Report) error {
	s, found := c.Subscription(report.Subscription)
	if !found {
		return ErrNoSubscription(report.Subscription)
	}
	c.announceOfSubscription(EventAeronError, s, report.Text).Aeron.Code = report.Code
	secondPublisher := first(c.Recordings.Received(s.ID)) != nil
	if report.Refused && s.AutoStop && s.Extends != 0 && !secondPublisher {
		c.endSubscription(s)
	}
	return nil
}

func (c *Catalog) announceOfSubscription(kind EventKind, s Subscription, detail string) *Event {
	event := c.announce(kind, &Recording{ID: s.Extends, Channel: s.Name, Stream: s.Stream}, 0, detail)
	event.Aeron = &AeronNews{Subscription: s.ID, Asker: s.Asker}
	return event
}
