package cursors

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// unread is a consumer on its way to being described.
type unread struct {
	consumer *catalog.Consumer
	out      model.Consumer
	oldest   place // of the unread messages that are left; zero if there are none
}

// Describe says how some consumers are, in order of channel, stream and name. It reads the time of each one's oldest
// unread message unless it remembers that, and leaves out those that it has not got to when ctx ends.
func (p *Keeper) Describe(ctx context.Context, c *catalog.Catalog, consumers []*catalog.Consumer) []model.Consumer {
	chains := map[catalog.RecordingID]chain{}
	all := make([]unread, len(consumers))
	for i, k := range consumers {
		if _, known := chains[k.Chain]; !known {
			chains[k.Chain] = p.survey(c, k.Chain)
		}
		all[i] = chains[k.Chain].unreadOf(c, k)
	}
	p.date(ctx, all)

	out := make([]model.Consumer, len(all))
	for i, u := range all {
		out[i] = p.complete(c, u)
	}
	slices.SortFunc(out, func(a, b model.Consumer) int {
		return cmp.Or(cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Name, b.Name))
	})
	return out
}

// Problems returns a status's lines about the consumers of the channels that its viewer sees. It looks closely
// only at those that are stuck or that retention could overtake.
func (p *Keeper) Problems(ctx context.Context, c *catalog.Catalog, sees func(channel string) bool) []string {
	var doubtful []*catalog.Consumer
	for k := range c.Consumers.All() {
		if sees(k.Channel) && mayHaveProblem(c, k) {
			doubtful = append(doubtful, k)
		}
	}
	if len(doubtful) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Glance)
	defer cancel()
	return rules.ConsumerProblems(p.Describe(ctx, c, doubtful))
}

func mayHaveProblem(c *catalog.Catalog, k *catalog.Consumer) bool {
	if c.CheckConsumer(k) != nil {
		return true
	}
	newest := c.NewestOfChain(k.Chain)
	unreadDay := c.DayAt(newest, k.Cursor.Position)
	return newest.Has(catalog.HasRetention) || unreadDay.Has(catalog.HasRetention) || c.ChainAfter(newest) != nil
}

// How long to wait for the times of messages, which may be in a cold store that hangs. The next call reads the rest.
const (
	Glance = 250 * time.Millisecond // for a status or a scrape
	Look   = 2 * time.Second        // for a list
)

// chain is what the consumers of one chain have in common.
type chain struct {
	newest     *catalog.Recording // nil if all of it was purged
	start, end batch.Position
	// later counts the messages of the chains that follow it on its channel, of which firstLater is the oldest.
	later      uint64
	firstLater place
}

func (p *Keeper) survey(c *catalog.Catalog, id catalog.RecordingID) (found chain) {
	found.newest = c.NewestOfChain(id)
	if found.newest == nil {
		return found
	}
	found.start, found.end = c.OldestDay(found.newest).Start, p.End(found.newest)
	for next := c.ChainAfter(found.newest); next != nil; next = c.ChainAfter(c.NewestDay(next)) {
		messages := uint64(p.End(c.NewestDay(next)) - next.Start)
		if found.later == 0 && messages > 0 {
			found.firstLater = placeOf(c, next, next.Start)
		}
		found.later += messages
	}
	return found
}

// End is where this member knows a day's committed messages to end.
func (p *Keeper) End(day *catalog.Recording) batch.Position {
	if replica := p.Plane.Opened(day.ID); replica != nil && !day.Stopped {
		return max(day.Settled(), replica.View().Commit)
	}
	return day.Settled()
}

func (ch chain) unreadOf(c *catalog.Catalog, k *catalog.Consumer) unread {
	u := unread{consumer: k, out: rules.DescribeConsumer(c, k), oldest: ch.firstLater}
	if ch.newest == nil {
		return u
	}
	from := min(rules.UnreadFrom(c, k), ch.end) // a follower may know of a commit before the messages that it covers
	u.out.Lag = uint64(ch.end-from) + ch.later
	if left := max(from, ch.start); left < ch.end {
		u.oldest = placeOf(c, ch.newest, left)
	}
	return u
}

func placeOf(c *catalog.Catalog, anyDay *catalog.Recording, position batch.Position) place {
	day := c.DayAt(anyDay, position)
	span, _ := day.SpanAt(position)
	return place{day: day.ID, position: position, span: span.ID}
}

// complete adds what this member remembers, and what follows from that.
func (p *Keeper) complete(c *catalog.Catalog, u unread) model.Consumer {
	out, m := u.out, p.recall(u.consumer.ID)
	var backlog rules.Backlog
	if u.oldest != (place{}) && m.dated == u.oldest {
		backlog.Age = max(time.Duration(p.Clock.Now()-m.stamped), 0)
		out.OldestUnread, out.AgeSeconds = m.stamped.Std().UTC(), backlog.Age.Seconds()
	}
	if out.State != model.ConsumerIdle {
		return out
	}
	if m.isRunning(u.consumer) {
		out.State, out.Address = model.ConsumerRunning, m.address
	}
	if u.oldest == (place{}) {
		return out
	}
	day := c.Recordings.Get(u.oldest.day)
	newest := c.NewestDay(day)
	limits := cmp.Or(day.Retention, newest.Retention)
	hold, held := newest.LowestHold()
	if u.consumer.Holding || held && hold.Position <= u.oldest.position {
		return out
	}
	messageSize := cmp.Or(p.messageSize(day), p.messageSize(newest))
	backlog.Bytes = int64(messageSize * float64(p.End(newest)-u.oldest.position))
	if limit := rules.NearlyOvertaken(backlog, limits, day.SegmentSize); limit != "" {
		rules.WarnOfRetention(&out, limit)
	}
	return out
}

// messageSize is the average in this member's files of a day, or 0 if it has none.
func (p *Keeper) messageSize(day *catalog.Recording) float64 {
	start, end := day.LocalStart(), p.End(day)
	if end <= start {
		return 0
	}
	return float64(p.Plane.Bytes(day.ID)) / float64(end-start)
}
