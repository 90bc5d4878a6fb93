package catalog

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	// MaxConsumers is how many consumers one caller may make. There is no limit that callers share, since one
	// team could then use up the others' room.
	MaxConsumers    = 10_000
	maxConsumerName = 128
)

// ConsumerChange has exactly one of the operations from Open on.
type ConsumerChange struct {
	// Name is that of a consumer on the channel and stream of the mutation's recording. Open and Set make one
	// if there is none.
	Name string        `json:"name,omitempty"`
	Open *OpenConsumer `json:"open,omitempty"`
	// Set moves the cursor anywhere in that recording's chain, and fences whoever has the consumer open.
	Set *Cursor `json:"set,omitempty"`

	// ID is the subject of Hold and Delete, which need no recording.
	ID     Index `json:"id,omitempty"`
	Hold   *bool `json:"hold,omitempty"`
	Delete bool  `json:"delete,omitempty"`

	// Commits take effect one by one. One that CheckCommit refuses is left out, and does not fail the others.
	Commits []Commit `json:"commits,omitempty"`
}

// OpenConsumer begins a generation, which fences the one before.
type OpenConsumer struct {
	// ByName says that the caller named the channel, and so accepts whichever of its recordings the consumer is on.
	ByName bool `json:"by_name,omitempty"`
	// From is a cursor that the caller keeps itself. A new consumer begins there, and not at the chain's start.
	From *Cursor `json:"from,omitempty"`
	// After, if set, refuses the opening unless the consumer is still in that generation.
	After Index `json:"after,omitempty"`
}

// Commit moves a consumer's cursor forward. The proposer checks that the position is committed.
type Commit struct {
	Generation Index  `json:"generation"`
	Cursor     Cursor `json:"cursor"`
}

// CheckConsumerName refuses a name that would not be plain text wherever it is shown.
func CheckConsumerName(name string) error {
	switch {
	case name == "" || len(name) > maxConsumerName:
		return fault.New(fault.Invalid, "a consumer's name must be 1 to %d bytes long", maxConsumerName)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fault.New(fault.Invalid, "%q is not a consumer's name; use UTF-8 without control characters", name)
	}
	return nil
}

// ErrFencedConsumer is for a process whose generation is over.
func ErrFencedConsumer(name string) error {
	return fault.New(fault.Fenced, "the consumer %q has been opened by another process, or set or deleted, "+
		"since this one opened it; run one process under each name", name)
}

// ReasonBeforePromotion marks a fault.Fenced for a generation that began before a forced promotion. Its process may
// have read messages that were lost too.
const ReasonBeforePromotion fault.Reason = "before_promotion"

// ErrGenerationOver is ErrFencedConsumer, unless a forced promotion may have lost that opening. The catalog cannot
// tell that for sure, since it keeps only each consumer's last generation.
func (c *Catalog) ErrGenerationOver(name string, generation Index) error {
	mayBeLost := c.Site.Promoted.Forced && generation < c.Site.Since
	if !mayBeLost {
		return ErrFencedConsumer(name)
	}
	return fault.New(fault.Fenced, "the consumer %q was opened before a forced promotion, and that opening was lost "+
		"with the old site or has been replaced since; open it again, unless another process now runs under that name",
		name).Because(ReasonBeforePromotion)
}

func (c *Catalog) changeConsumer(m Mutation) (RecordingID, error) {
	change := m.Consumer
	switch {
	case change.Commits != nil:
		c.commitAll(change.Commits, m.Time)
		return 0, nil
	case change.Open == nil && change.Set == nil:
		return 0, c.holdOrDelete(*change)
	}
	r, err := c.Recording(m.Recording)
	if err != nil {
		return 0, err
	}
	k, err := c.editConsumer(r, change.Name, m.Caller)
	if err != nil {
		return 0, err
	}
	before := *k
	if change.Open != nil {
		err = c.openConsumer(k, r, *change.Open)
	} else {
		err = c.setConsumer(k, r, *change.Set)
	}
	if err != nil {
		return 0, err
	}
	if k.Chain != before.Chain || k.Cursor != before.Cursor {
		k.Saved = m.Time
	}
	k.Generation = c.Index
	k.OpenedAfter = c.NewestSpan()
	c.Consumers.Put(k)
	return r.ID, nil
}

// editConsumer returns a copy of a consumer, or a new one that is on no chain yet.
func (c *Catalog) editConsumer(r *Recording, name, caller string) (*Consumer, error) {
	if shared := c.Consumers.On(r.Channel, r.Stream, name); shared != nil {
		return new(*shared), nil
	}
	if err := CheckConsumerName(name); err != nil {
		return nil, err
	}
	if c.Consumers.owned[caller] >= MaxConsumers {
		return nil, fault.New(fault.Limit, "%.64q has made %d consumers, which is the limit; delete one",
			caller, MaxConsumers)
	}
	return &Consumer{ID: c.Index, Name: name, Channel: r.Channel, Stream: r.Stream, Owner: caller}, nil
}

func (c *Catalog) openConsumer(k *Consumer, named *Recording, open OpenConsumer) error {
	isNew := k.Chain == 0
	switch {
	case open.After != 0 && open.After != k.Generation:
		return c.ErrGenerationOver(k.Name, open.After)
	case isNew && open.From != nil:
		return c.setConsumer(k, named, *open.From)
	case isNew:
		return c.setConsumer(k, named, Cursor{Position: c.OldestDay(named).Start})
	}
	// A cursor that the caller keeps says nothing of its recording, so the consumer stays on its own.
	if open.From == nil {
		if err := c.moveOn(k, named.ChainID()); err != nil {
			return err
		}
	}
	if err := c.checkLeadsTo(k, named, open.ByName); err != nil {
		return err
	}
	if open.From != nil && c.Overtaken(k) && c.NewestOfChain(k.Chain) != nil {
		return nil // the caller's own cursor may be further on, and its reader will be told if it is not
	}
	return c.CheckConsumer(k)
}

// checkLeadsTo refuses a consumer that would never come to the recording that its caller has named.
func (c *Catalog) checkLeadsTo(k *Consumer, named *Recording, byName bool) error {
	own := c.NewestOfChain(k.Chain)
	if own == nil || k.Chain == named.ChainID() {
		return nil
	}
	if byName && c.hasYetToReach(k, named) {
		return nil
	}
	return fault.New(fault.Conflict, "the consumer %q is on recording %d of its channel, not on %d; "+
		"name that one, or move it with \"consumer set\"", k.Name, own.ID, named.ID)
}

func (c *Catalog) setConsumer(k *Consumer, r *Recording, to Cursor) error {
	start, newest := c.OldestDay(r).Start, c.NewestDay(r)
	if err := c.CheckChainCursor(r, to); err != nil {
		return err
	}
	switch {
	case to.Position < start:
		return fault.New(fault.Purged, "position %d is gone: channel %q now starts at %d; use one from there on",
			to.Position, r.Channel, start).At(start)
	case newest.Stopped && to.Position > newest.Stop:
		return changedMeanwhile(newest) // the proposer found the position within it
	}
	k.Chain = r.ChainID()
	k.Cursor = c.DayBefore(r, to.Position).CursorAt(to.Position)
	return nil
}

func (c *Catalog) holdOrDelete(change ConsumerChange) error {
	k := c.Consumers.Get(uint64(change.ID))
	switch {
	case k == nil:
		return fault.New(fault.NotFound, "the consumer was deleted meanwhile")
	case change.Delete:
		c.Consumers.Remove(k)
	case change.Hold != nil:
		own := *k
		own.Holding = *change.Hold
		c.Consumers.Put(&own)
	default:
		return errNoOperation
	}
	return nil
}

func (c *Catalog) commitAll(commits []Commit, now batch.Time) {
	for _, commit := range commits {
		k := c.Consumers.Opened(commit.Generation)
		if k == nil {
			continue
		}
		cursor, err := c.CheckCommit(k, commit.Cursor)
		if err != nil || cursor == k.Cursor {
			continue
		}
		own := *k
		own.Cursor, own.Saved = cursor, now
		putRow(&c.Consumers.Table, &own) // none of its terms has changed
	}
}

// CheckCommit returns the cursor that a commit would leave, or why it cannot be saved.
func (c *Catalog) CheckCommit(k *Consumer, to Cursor) (Cursor, error) {
	newest := c.NewestOfChain(k.Chain)
	if newest == nil {
		return Cursor{}, c.CheckConsumer(k)
	}
	if err := c.CheckChainAcknowledged(newest, to); err != nil {
		return Cursor{}, err
	}
	if to.Span == 0 {
		// Nothing says which history the process has read, so it must be the one that it opened.
		if err := c.checkUncutSinceOpened(k, newest, to.Position); err != nil {
			return Cursor{}, err
		}
		to = c.DayBefore(newest, to.Position).CursorAt(to.Position)
	}
	switch {
	case to.Position < k.Cursor.Position:
		return Cursor{}, fault.New(fault.OutOfRange, "the consumer %q is at position %d, and a commit never goes "+
			"back; \"consumer set\" does", k.Name, k.Cursor.Position).At(k.Cursor.Position)
	case newest.Stopped && to.Position > newest.Stop:
		return Cursor{}, ErrCommitBeyond(k, to.Position, newest.Stop)
	}
	return to, nil
}

// ErrCommitBeyond refuses a commit of messages that do not exist.
func ErrCommitBeyond(k *Consumer, position, end batch.Position) error {
	return fault.New(fault.OutOfRange, "the consumer %q cannot commit position %d, since its channel ends at %d; "+
		"commit the position after the last message that it has read", k.Name, position, end).At(end)
}
